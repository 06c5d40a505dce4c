"""Triggers the DAG of `airflow_dag` and waits for the run to end. Airflow's CLI does not wait."""

import os
import subprocess
import sys
import time
from contextlib import closing
from pathlib import Path

import psycopg2

DAG_ID = "replay"

_POLL_SECONDS = 0.1


def main() -> None:
    airflow = Path(sys.executable).with_name("airflow")
    subprocess.run([airflow, "dags", "trigger", DAG_ID], check=True)
    if (state := _wait_for_final_state()) != "success":
        sys.exit(f"The run ended as {state}.")


def _wait_for_final_state() -> str:
    """Poll the database until the DAG run ends, and return "success" or "failed".

    Polling with the `airflow` command would occupy a CPU core.
    """
    url = os.environ["AIRFLOW__DATABASE__SQL_ALCHEMY_CONN"].replace("+psycopg2", "", 1)
    with closing(psycopg2.connect(url)) as connection, connection.cursor() as cursor:
        connection.autocommit = True
        while True:
            cursor.execute("SELECT state FROM dag_run WHERE state IN ('success', 'failed')")
            if row := cursor.fetchone():
                return row[0]
            time.sleep(_POLL_SECONDS)


if __name__ == "__main__":
    main()
