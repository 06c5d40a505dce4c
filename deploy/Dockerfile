# From the repository's root: docker build --file deploy/Dockerfile .
FROM python:3.15-slim-bookworm

# Only Microsoft distributes its driver. Building this image accepts the driver's licence.
ADD https://packages.microsoft.com/config/debian/12/packages-microsoft-prod.deb /tmp/microsoft.deb
# The driver loads Kerberos without declaring it. krb5-user has kinit and klist.
RUN dpkg --install /tmp/microsoft.deb \
    && apt-get update \
    && ACCEPT_EULA=Y DEBIAN_FRONTEND=noninteractive apt-get install --yes --no-install-recommends \
        msodbcsql18 unixodbc libgssapi-krb5-2 krb5-user \
    && rm -rf /tmp/microsoft.deb /var/lib/apt/lists/*

# What a project's Python steps import, separated by spaces.
ARG EXTRA_PACKAGES=""
COPY . /usr/src/orchestrator
RUN pip install --no-cache-dir /usr/src/orchestrator $EXTRA_PACKAGES

# Given a client keytab, the Kerberos library obtains a ticket and replaces it before it expires.
# Both files are optional. See docs/reference/ssis.md.
ENV KRB5_CLIENT_KTNAME=/etc/orchestrator/kerberos/client.keytab \
    KRB5_CONFIG=/etc/orchestrator/kerberos/krb5.conf:/etc/krb5.conf

RUN useradd --uid 1000 --user-group --create-home orchestrator
USER 1000:1000
WORKDIR /project
CMD ["orchestrator", "worker"]
