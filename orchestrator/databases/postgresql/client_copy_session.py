"""The part of a PostgreSQL session that runs a script's `\\copy` and COPY ... FROM STDIN."""

from collections.abc import Iterator, Mapping

from orchestrator.databases.postgresql.copy_files import CHUNK_SIZE, read_copy_file, write_copy_file
from orchestrator.databases.postgresql.transfer_session import TransferSession
from orchestrator.databases.script import CopyFile, Statement
from orchestrator.databases.session import build_statement_error
from orchestrator.databases.table import RejectedRowError
from orchestrator.model.execution_errors import ProcessFailed


class ClientCopySession(TransferSession):
    def execute_statement(self, statement: Statement, parameters: Mapping[str, str]) -> None:
        file = statement.copy_file
        if not statement.is_client_copy:
            super().execute_statement(statement, parameters)
        elif file and not file.is_input:
            self.listener.say(f"COPY {self._copy_to_file(statement, file)}")
        else:
            self.listener.say(f"COPY {self._copy_to_table(statement, parameters)}")

    def _copy_to_table(self, statement: Statement, parameters: Mapping[str, str]) -> int:
        try:
            return self.copy_chunks(statement.text, self._read_input(statement))
        except RejectedRowError as error:
            failure = error.failures[0]
            source = statement.copy_file.path if statement.copy_file else "the rows"
            message = f"{failure.message} The error is in line {error.row_index + 1} of {source}."
            failure = failure._replace(message=message)
        except ProcessFailed as error:
            failure = error.failures[0]
        raise build_statement_error(statement, parameters, failure)

    def _read_input(self, statement: Statement) -> Iterator[bytes]:
        if statement.copy_file:
            chunks = read_copy_file(statement.copy_file)
        else:
            data = self._encode_text(statement.copy_rows or "")
            chunks = (data[start : start + CHUNK_SIZE] for start in range(0, len(data), CHUNK_SIZE))
        for chunk in chunks:
            # The server's error after a cancel is not read until all the input has been sent.
            self.listener.raise_if_stopped()
            yield chunk

    def _copy_to_file(self, statement: Statement, file: CopyFile) -> int:
        row_count = 0

        def read_output() -> Iterator[bytes]:
            nonlocal row_count
            for chunk, copied_row_count in self._read_copy_chunks(statement.text, statement, {}):
                row_count = copied_row_count
                yield chunk

        write_copy_file(file, read_output())
        return row_count
