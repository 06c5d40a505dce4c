#!/bin/sh
# Installs what the tests need and the machine lacks. The tests start their own servers, so no
# service is left running.
set -eu

fail() {
    echo "$*" >&2
    exit 1
}

has() {
    command -v "$1" >/dev/null
}

any_exists() {
    for path in "$@"; do
        [ -e "$path" ] && return
    done
    return 1
}

# The servers are looked for as support/servers.py looks for them.
find_redis() {
    command -v redis-server || command -v valkey-server
}

has_postgresql() {
    has initdb || any_exists /usr/lib/postgresql/*/bin/initdb /usr/pgsql-*/bin/initdb \
        /opt/homebrew/opt/postgresql*/bin/initdb /usr/local/opt/postgresql*/bin/initdb
}

# By its file, since odbcinst.ini may list a driver that is not installed.
has_odbc() {
    has odbcinst && any_exists /usr/lib/*/odbc/psqlodbcw.so /usr/lib*/psqlodbcw.so \
        /usr/pgsql-*/lib/psqlodbcw.so /opt/homebrew/lib/psqlodbcw.so /usr/local/lib/psqlodbcw.so
}

# The tests only have it read docker-compose.yml, which needs no Docker engine.
has_compose() {
    docker compose version >/dev/null 2>&1 || docker-compose version >/dev/null 2>&1
}

has_chromium() {
    has chromium || has chromium-browser || has google-chrome ||
        any_exists /Applications/Chromium.app
}

# Debian installs it in /usr/sbin, which is not on every user's PATH.
has_pgbouncer() {
    has pgbouncer || any_exists /usr/sbin/pgbouncer
}

# Takes the package names for Redis, PostgreSQL, ODBC and libfaketime, and sets $packages to those
# missing.
choose() {
    packages=
    find_redis >/dev/null || packages="$packages $1"
    has_postgresql || packages="$packages $2"
    has_odbc || packages="$packages $3"
    has faketime || packages="$packages $4"
    # Every package manager has the same names for these.
    has_compose || packages="$packages docker-compose"
    has_chromium || packages="$packages chromium"
    has_pgbouncer || packages="$packages pgbouncer"
    has openssl || packages="$packages openssl"
}

announce() {
    echo "The tests need more packages. Installing with $1:$packages"
}

as_root() {
    if [ "$(id -u)" = 0 ]; then
        "$@"
    elif has sudo; then
        sudo "$@"
    else
        fail "There is no sudo. Install them as root, and try again."
    fi
}

# shellcheck disable=SC2086  # $packages is a list.
install_missing() {
    if has apt-get; then
        choose redis-server postgresql "unixodbc odbcinst odbc-postgresql" faketime
        announce apt-get
        # One broken source makes the update fail, though the others are enough.
        as_root apt-get update || true
        as_root env DEBIAN_FRONTEND=noninteractive \
            apt-get install -y --no-install-recommends $packages
        # Unlike dnf and Homebrew, apt starts what it installs, now and at every boot.
        for package in $packages; do
            if [ -d /run/systemd/system ] && [ -e "/lib/systemd/system/$package.service" ]; then
                as_root systemctl disable --now "$package"
            fi
        done
    elif has dnf; then
        # Newer releases have Valkey in place of Redis.
        if dnf -q -y info valkey >/dev/null 2>&1; then redis=valkey; else redis=redis; fi
        choose $redis postgresql-server "unixODBC postgresql-odbc" libfaketime
        announce dnf
        as_root dnf install -y $packages
    elif has brew; then
        choose redis postgresql@17 "unixodbc psqlodbc" libfaketime
        announce Homebrew
        brew install $packages
    else
        fail "There is no apt-get, dnf or brew. Install these, and try again:$packages"
    fi
}

choose Redis PostgreSQL "unixODBC psqlODBC" libfaketime
[ -z "$packages" ] || install_missing
has_compose || fail "Docker Compose does not run. Install version 1.29 or later, and try again."

# An old Redis is not upgraded here, because something else may depend on it.
redis=$(find_redis) || fail "Redis is installed, but redis-server is not on the PATH."
version=$("$redis" --version | sed 's/.* v=\([0-9.]*\).*/\1/')
case $version in
    [0-5].* | 6.[01].*)
        fail "$redis is version $version. Put Redis 6.2 or later first on the PATH, and try again."
        ;;
esac
