"""Fuzzes the T-SQL and PostgreSQL statement splitters with scripts whose tables are known.

A script is a random sequence of statements, each with its own tables. Optional semicolons are
removed, and whitespace and comments are inserted between tokens.
"""

import random
import re
import time
from collections.abc import Iterator
from itertools import count
from typing import NamedTuple

from orchestrator.databases.postgresql import syntax as postgres_syntax
from orchestrator.databases.sqlserver import syntax as tsql_syntax
from orchestrator.inference import FileCatalog, SummaryCache, analyze_script

DIALECTS = ("tsql", "postgres")

# In a template, READ, WRITE and INDEXED each stand for a new table with that access, and NESTED for
# another statement. Whitespace or comments may be inserted only where the template has a space.
_COMMON_TEMPLATES = """
SELECT n FROM READ
SELECT * FROM READ x JOIN READ y ON x.n = y.n WHERE x.n IN ( SELECT n FROM READ )
SELECT CASE WHEN n = 1 THEN 'a;b' ELSE '--' END FROM READ ORDER BY n
SELECT n FROM READ UNION ALL ( SELECT n FROM READ )
( SELECT n INTO WRITE FROM READ )
( ( SELECT n FROM READ ) EXCEPT ( SELECT n FROM READ ) )
WITH c AS ( SELECT n FROM READ ) INSERT INTO WRITE SELECT n FROM c
WITH c AS ( SELECT n FROM READ ) ( SELECT n FROM c )
INSERT INTO WRITE ( n ) VALUES ( 1 ) , ( ( SELECT n FROM READ ) )
INSERT INTO WRITE ( SELECT n FROM READ )
INSERT INTO WRITE DEFAULT VALUES
UPDATE WRITE SET n = ( SELECT n FROM READ ) WHERE m = '/*'
DELETE FROM WRITE
TRUNCATE TABLE WRITE
DROP TABLE IF EXISTS WRITE , WRITE
CREATE TABLE WRITE ( n INT REFERENCES READ ( n ) ON DELETE SET NULL )
CREATE TABLE WRITE AS SELECT n FROM READ
CREATE INDEX i ON INDEXED ( n )
ALTER TABLE WRITE ADD FOREIGN KEY ( n ) REFERENCES READ ON DELETE CASCADE
ALTER TABLE WRITE DROP COLUMN after
GRANT SELECT , UPDATE ON x TO y
COMMIT
ROLLBACK
"""
_TSQL_TEMPLATES = """
INSERT WRITE EXEC ( 'SELECT~n~FROM~READ' )
DELETE TOP ( 1 ) WRITE OUTPUT deleted.n INTO WRITE
UPDATE x SET n += 1 FROM WRITE x , READ WITH ( NOLOCK ) OPTION ( RECOMPILE )
MERGE WRITE USING READ ON 1 = 1 WHEN MATCHED THEN UPDATE SET n = 1 ;
SELECT n FROM READ FOR XML AUTO
SELECT n FROM READ ORDER BY n OFFSET 1 ROWS FETCH NEXT 1 ROWS ONLY
DECLARE c CURSOR FOR SELECT n FROM READ FOR UPDATE
DECLARE @n INT = ( SELECT n FROM READ ) , @m INT
DECLARE @t TABLE ( n INT )
SET @n = ( SELECT n FROM READ )
SET NOCOUNT ON
IF EXISTS ( SELECT n FROM READ ) NESTED
IF @n = 1 BEGIN NESTED END ELSE NESTED
WHILE @n < 1 BEGIN NESTED NESTED BREAK END
BEGIN TRY NESTED END TRY BEGIN CATCH NESTED END CATCH
again: NESTED
BEGIN TRAN
SAVE TRAN x
FETCH NEXT FROM c INTO @n
CLOSE c
PRINT 'GO'
RETURN
RAISERROR ( 'x' , 1 , 1 ) WITH NOWAIT
WAITFOR DELAY '00:01'
EXEC sp_who
EXEC sp_executesql N'DELETE~WRITE' , N'@n~INT' , @n = 1
BULK INSERT WRITE FROM 'f'
COPY INTO WRITE FROM 'f'
UPDATE STATISTICS INDEXED
ALTER INDEX ALL ON INDEXED REBUILD
DROP INDEX i ON INDEXED
DISABLE TRIGGER ALL ON WRITE
ALTER TABLE WRITE SWITCH TO WRITE
DBCC FREEPROCCACHE
"""
_POSTGRES_TEMPLATES = r"""
TABLE READ
SELECT E'\';' , $q$;'$q$ , ";" FROM READ
WITH d AS ( DELETE FROM WRITE RETURNING * ) SELECT * FROM d
MERGE INTO WRITE USING READ ON true WHEN MATCHED THEN DELETE
COPY WRITE FROM 'f'
ANALYZE INDEXED
EXPLAIN ANALYZE UPDATE WRITE SET n = 1
BEGIN
DO $$ BEGIN IF EXISTS ( TABLE READ ) THEN DELETE FROM WRITE ; END IF ; END $$
DO $$ BEGIN FOR r IN SELECT n FROM READ LOOP TRUNCATE WRITE ; END LOOP ; END ; $$
CREATE PROCEDURE p ( ) BEGIN ATOMIC SELECT CASE WHEN true THEN 1 END ; SELECT 2 ; END
CREATE RULE r AS ON UPDATE TO WRITE DO ALSO ( NOTIFY a ; NOTIFY b )
"""
_TEMPLATES = {
    dialect: [line for line in (_COMMON_TEMPLATES + text).splitlines() if line]
    for dialect, text in zip(DIALECTS, (_TSQL_TEMPLATES, _POSTGRES_TEMPLATES), strict=True)
}
_TABLE_FORMATS = {
    "tsql": ("{}", "dbo.{}", "[dbo].[{}]", ".dbo.{}", "..{}"),
    "postgres": ("{}", "public.{}", '"public"."{}"'),
}
_GAPS = (*" " * 8, "\n", "\r\n", "\t", "/**/", "/* ; /* GO */\nGO\n*/", "-- ; /*\n", "--\r")
_GO_LINES = ("\nGO\n", "\n/* a */ go\r\n", "\n/*\n*/GO -- a\n", "\nGO /* a */ -- b\n", "\n GO;\n")


class FuzzScript(NamedTuple):
    text: str
    #: The expected READ, WRITE or INDEXED access, by table name.
    accesses: dict[str, str]
    #: The number of T-SQL batches or PostgreSQL statements.
    request_count: int


class FuzzResult(NamedTuple):
    script: FuzzScript
    is_resolved: bool
    errors: list[str]


class _ScriptBuilder:
    def __init__(self, dialect: str, seed: int) -> None:
        self._dialect = dialect
        self._random = random.Random(seed)
        self._accesses: dict[str, str] = {}

    def build_script(self) -> FuzzScript:
        is_tsql = self._dialect == "tsql"
        text, request_count = self._build_statement(), 1
        for _ in range(self._random.randint(1, 4)):
            if not is_tsql:
                text += self._random.choice((";", ";;"))
                request_count += 1
            elif self._random.random() < 0.15:
                text += self._random.choice(_GO_LINES)
                request_count += 1
                if self._random.random() < 0.5:
                    # If the next GO is missed, the procedure's body absorbs the later statements.
                    text += "CREATE PROC p AS SELECT 1" + self._random.choice(_GO_LINES)
                    request_count += 1
            elif self._random.random() < 0.2:
                text += ";"
            text += self._random.choice(_GAPS) + self._build_statement()
        return FuzzScript(text + self._random.choice(("", ";")), self._accesses, request_count)

    def _build_statement(self) -> str:
        words = self._random.choice(_TEMPLATES[self._dialect]).split()
        text = ""
        for word in words:
            is_gap_optional = word in "(),;" or text.endswith(("(", ")", ","))
            text += "" if is_gap_optional and self._random.random() < 0.5 else self._get_gap(text)
            if word == "NESTED":
                text += self._build_statement()
            else:
                text += re.sub(r"READ|WRITE|INDEXED", self._add_table, word).replace("~", " ")
        return text

    def _get_gap(self, preceding_text: str) -> str:
        return self._random.choice(_GAPS) if preceding_text else ""

    def _add_table(self, match: re.Match[str]) -> str:
        name = f"t{len(self._accesses)}"
        self._accesses[name] = match[0]
        return self._random.choice(_TABLE_FORMATS[self._dialect]).format(name)


def iterate_results(dialect: str, first_seed: int = 0) -> Iterator[FuzzResult]:
    """Yield the result of the script for each seed from `first_seed`, without end."""
    syntax, schema = (tsql_syntax, "dbo") if dialect == "tsql" else (postgres_syntax, "public")
    for seed in count(first_seed):
        script = _ScriptBuilder(dialect, seed).build_script()
        access = analyze_script(script.text, FileCatalog({}, dialect, SummaryCache()))
        names = {"READ": access.reads, "WRITE": access.writes, "INDEXED": access.indexes}
        is_resolved = not access.unresolved_statements
        errors = [
            f"seed {seed}: {role} of {table} is lost"
            for table, role in script.accesses.items()
            if is_resolved and f"{schema}.{table}" not in names[role]
        ]
        request_count = len(syntax.split_script(script.text))
        if request_count != script.request_count:
            errors.append(f"seed {seed}: {request_count} requests, expected {script.request_count}")
        yield FuzzResult(script, is_resolved, errors)


def run_fuzzer(seconds: float, first_seed: int) -> int:
    """Fuzz the dialects for `seconds` in total, print a report, and return the failure count."""
    total_failure_count = 0
    for dialect in DIALECTS:
        deadline = time.monotonic() + seconds / len(DIALECTS)
        script_count = unresolved_count = failure_count = 0
        for result in iterate_results(dialect, first_seed):
            script_count += 1
            unresolved_count += not result.is_resolved
            if result.errors:
                failure_count += 1
                print(f"{dialect}: {'; '.join(result.errors)}: {result.script.text!r}")
            if time.monotonic() >= deadline:
                break
        print(
            f"{dialect}: {script_count} scripts, {unresolved_count} unresolved, "
            f"{failure_count} failed"
        )
        total_failure_count += failure_count
    return total_failure_count
