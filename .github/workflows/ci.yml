name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  check:
    runs-on: ubuntu-24.04
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version: "3.15"
      - run: .ci/run

  sql-server:
    runs-on: ubuntu-24.04
    timeout-minutes: 45
    services:
      mssql:
        image: mcr.microsoft.com/mssql/server:2022-latest
        env:
          ACCEPT_EULA: "Y"
          # Not a secret: the server lasts for one job, on loopback.
          MSSQL_SA_PASSWORD: Only-for-tests-1
        ports:
          - 127.0.0.1:1433:1433
        options: >-
          --health-cmd "/opt/mssql-tools18/bin/sqlcmd -C -b -U sa -P Only-for-tests-1 -Q 'SELECT 1'"
          --health-interval 5s
          --health-retries 30
    env:
      # Tests create databases of their own from master. The container's certificate is self-signed.
      ORCHESTRATOR_TEST_MSSQL_URL: mssql+pyodbc://sa:Only-for-tests-1@127.0.0.1:1433/master?driver=ODBC+Driver+18+for+SQL+Server&TrustServerCertificate=yes
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version: "3.15"
      - name: Install Microsoft's ODBC driver
        # The runner's image already has Microsoft's apt source.
        run: |
          sudo apt-get update
          sudo ACCEPT_EULA=Y apt-get install -y msodbcsql18
      - run: .ci/run
