# A whole fleet on one machine. See docs/reference/deploying.md.
#
# $$ keeps a variable from Compose. The program in the container expands it instead, and so copes
# with any character in a password.

x-addresses: &addresses
  STORE_PASSWORD: "${STORE_PASSWORD:?Choose a password for PostgreSQL}"
  BROKER_PASSWORD: "${BROKER_PASSWORD:?Choose a password for Redis}"
  ORCHESTRATOR_STORE: postgresql+psycopg://orchestrator:$${STORE_PASSWORD}@postgres:5432/orchestrator
  ORCHESTRATOR_BROKER: redis://:$${BROKER_PASSWORD}@redis:6379/0

x-program: &program
  build:
    context: .
    dockerfile: deploy/Dockerfile
    args:
      EXTRA_PACKAGES: "${EXTRA_PACKAGES:-}"
  # Reaps what users' commands leave behind.
  init: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  restart: unless-stopped

x-in-project: &in-project
  <<: *program
  user: "${PROJECT_USER:-1000:1000}"
  volumes:
    - type: bind
      source: "${ORCHESTRATOR_PROJECT:?Give the full path of your project folder}"
      target: /project
    - type: bind
      source: "${KERBEROS_DIRECTORY:-./deploy/kerberos}"
      target: /etc/orchestrator/kerberos
      read_only: true
  env_file: "${PROJECT_ENV_FILE:-deploy/empty.env}"
  environment: &project-environment
    <<: *addresses
    ORCHESTRATOR_PROJECT: /project
    # Passed on only if it is set.
    SQLSERVER_PASSWORD:

x-checked: &checked
  interval: 10s
  timeout: 10s
  retries: 3
  start_period: 60s

services:
  redis:
    image: redis:7.4-alpine
    user: redis
    # Nothing is saved, because the store is the only record.
    command:
      - sh
      - -c
      - >-
        exec redis-server --requirepass "$$REDISCLI_AUTH"
        --bind 0.0.0.0 --port 6379 --save "" --maxmemory-policy noeviction
    environment:
      REDISCLI_AUTH: "${BROKER_PASSWORD:?Choose a password for Redis}"
    ports: ["127.0.0.1:${BROKER_PORT:-16379}:6379"]
    healthcheck:
      <<: *checked
      # Without -e, a rejected password would pass.
      test: [CMD, redis-cli, -e, -h, 127.0.0.1, -p, "6379", ping]
    restart: unless-stopped

  postgres:
    image: postgres:17
    command: [postgres, -h, 0.0.0.0, -p, "5432", -c, max_connections=300]
    environment:
      POSTGRES_USER: orchestrator
      POSTGRES_DB: orchestrator
      POSTGRES_PASSWORD: "${STORE_PASSWORD:?Choose a password for PostgreSQL}"
    volumes: ["store:/var/lib/postgresql/data"]
    ports: ["127.0.0.1:${STORE_PORT:-15432}:5432"]
    healthcheck:
      <<: *checked
      # By TCP, since the image's first start runs a temporary server on the socket.
      test: [CMD, pg_isready, -h, 127.0.0.1, -p, "5432", -U, orchestrator]
    restart: unless-stopped

  # It creates the store.
  coordinator:
    <<: *in-project
    command: [orchestrator, coordinator]
    depends_on:
      postgres: {condition: service_healthy}
      redis: {condition: service_healthy}
    healthcheck:
      <<: *checked
      test: [CMD, orchestrator, health, coordinator]

  worker:
    <<: *in-project
    command: [orchestrator, worker]
    deploy:
      replicas: ${WORKERS:-2}
    # Compose stops services in the reverse order, so the others outlast a draining worker.
    depends_on:
      coordinator: {condition: service_healthy}
    # As long as a process's default timeout. An idle worker stops at once.
    stop_grace_period: "${DRAIN_TIME:-12h}"
    healthcheck:
      <<: *checked
      test: [CMD, orchestrator, health, worker]

  # It gets the project, because it checks a batch as `submit-batch` does.
  dashboard:
    <<: *in-project
    command: [orchestrator, serve, --address, 0.0.0.0, --port, "8080"]
    environment:
      <<: *project-environment
      ORCHESTRATOR_TOKEN: "${DASHBOARD_TOKEN:?Choose a token for the dashboard}"
      ORCHESTRATOR_READ_TOKEN: "${DASHBOARD_READ_TOKEN:?Choose a read-only token for the dashboard}"
      ORCHESTRATOR_HOSTS: "dashboard ${DASHBOARD_HOSTS:-}"
      ORCHESTRATOR_FLOWER_URL: "http://127.0.0.1:${FLOWER_PORT:-5555}/"
    ports: ["127.0.0.1:${DASHBOARD_PORT:-8080}:8080"]
    depends_on:
      coordinator: {condition: service_healthy}
    healthcheck:
      <<: *checked
      test:
        - CMD
        - python
        - -c
        - >-
          from urllib.request import ProxyHandler, build_opener;
          build_opener(ProxyHandler({})).open("http://127.0.0.1:8080/healthz")

  # It gets neither the project folder nor its variables.
  flower:
    <<: *program
    command: [orchestrator, flower, --address, 0.0.0.0, --port, "5555"]
    environment:
      <<: *addresses
      ORCHESTRATOR_FLOWER_LOGIN: "admin:${FLOWER_PASSWORD:?Choose a password for Flower}"
    ports: ["127.0.0.1:${FLOWER_PORT:-5555}:5555"]
    depends_on:
      coordinator: {condition: service_healthy}
    healthcheck:
      <<: *checked
      test:
        - CMD
        - python
        - -c
        - >-
          from urllib.request import ProxyHandler, build_opener;
          build_opener(ProxyHandler({})).open("http://127.0.0.1:5555/healthcheck")

  sqlserver:
    profiles: [sqlserver]
    image: mcr.microsoft.com/mssql/server:2022-latest
    platform: linux/amd64
    # Compose would demand a required variable even with the profile off, so the container does.
    command:
      - sh
      - -c
      - >-
        : "$${MSSQL_SA_PASSWORD:?Set SQLSERVER_PASSWORD to use the sqlserver profile}";
        exec /opt/mssql/bin/sqlservr
    environment:
      ACCEPT_EULA: "Y"
      MSSQL_PID: Developer
      MSSQL_SA_PASSWORD: "${SQLSERVER_PASSWORD:-}"
      SQLCMDPASSWORD: "${SQLSERVER_PASSWORD:-}"
    volumes: ["sqlserver:/var/opt/mssql"]
    ports: ["127.0.0.1:${SQLSERVER_PORT:-11433}:1433"]
    healthcheck:
      <<: *checked
      test: [CMD, /opt/mssql-tools18/bin/sqlcmd, -C, -b, -S, 127.0.0.1, -U, sa, -Q, SELECT 1]

volumes:
  store:
  sqlserver:
