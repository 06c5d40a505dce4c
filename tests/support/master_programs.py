"""Generates random serial programs, as scripts and as master procedures."""

TABLES = [f"t{index}" for index in range(8)]
_TEMPLATE_COUNT = 9
#: `a` and `b` are tables, and `n` is a number that no other template of the program has.
#: Another template's statements can come between the parts that " | " separates.
_COMMON_TEMPLATES = [
    "INSERT INTO {a} SELECT sum(n) % 1000 + {n} FROM {b};",
    "UPDATE {a} SET n = n * 2 % 1000 + {n};",
    "DELETE FROM {b}; INSERT INTO {b} SELECT max(n) FROM {a}; | UPDATE {a} SET n = {n};",
    "DELETE FROM stage; INSERT INTO stage SELECT max(n) FROM {a}; "
    "| INSERT INTO {b} SELECT n FROM stage;",
    "INSERT INTO parent VALUES ({n}); INSERT INTO child VALUES ({n});",
    "DELETE FROM parent WHERE n % 2 = {n} % 2;",
    "INSERT INTO {a} SELECT count(*) FROM child;",
]
_TEMPORARY_TABLE = (
    "CREATE TEMP TABLE w{n} AS SELECT max(n) AS n FROM {a}; "
    "| INSERT INTO {b} SELECT n FROM w{n}; DROP TABLE w{n};"
)
_TRANSACTION = "BEGIN; UPDATE {a} SET n = 0; UPDATE {b} SET n = 0; ROLLBACK;"
_POSTGRESQL_TEMPLATES = [
    _TEMPORARY_TABLE,
    "CALL rescale({n});",
    "CALL nested({n});",
    "CALL stash(); | INSERT INTO {a} SELECT max(n) FROM stashed;",
    "SET search_path = other, public; | INSERT INTO twin VALUES ({n});",
    "INSERT INTO twin VALUES ({n}); RESET search_path;",
    "INSERT INTO {a} VALUES (nextval('ids')); | INSERT INTO {b} VALUES (currval('ids'));",
]
_TEMPLATES = {
    "sqlite": [
        _TEMPORARY_TABLE,
        _TRANSACTION,
        "UPDATE {a} SET n = n + 1 WHERE n % 2 = 0; INSERT INTO {b} VALUES (changes());",
    ],
    "postgresql script": [
        *_POSTGRESQL_TEMPLATES,
        _TRANSACTION,
        "DO $$ BEGIN EXECUTE 'UPDATE ' || lower('{a}') || ' SET n = n + {n}'; END $$;",
    ],
    "postgresql master": [
        *_POSTGRESQL_TEMPLATES,
        "started := clock_timestamp(); | RAISE NOTICE 'took %', clock_timestamp() - started;",
        "SELECT max(n) INTO v FROM {a}; | INSERT INTO {b} VALUES (v);",
        "v := {n} + base; | CALL nested(v); INSERT INTO {a} VALUES (v);",
        "CALL nested(base);",
        "CALL measure(v); | UPDATE {a} SET n = v;",
        "DELETE FROM {a} WHERE n % 3 = 0; IF FOUND THEN INSERT INTO {b} VALUES ({n}); END IF;",
        "IF (SELECT count(*) FROM {a}) > 1000 THEN RAISE EXCEPTION 'too many'; END IF;",
        "EXECUTE 'UPDATE ' || lower('{a}') || ' SET n = n + {n}';",
    ],
    "sqlserver master": [
        "SELECT max(n) AS n INTO #w{n} FROM {a} | INSERT {b} SELECT n FROM #w{n} DROP TABLE #w{n}",
        "EXEC rescale {n}",
        "EXEC nested @k = @base",
        "SET @started = GETDATE() | PRINT CAST(@started AS varchar(30))",
        "SELECT @v = max(n) FROM {a} | INSERT {b} VALUES (@v)",
        "SET @v = {n} + @base | EXEC nested @v INSERT {a} VALUES (@v)",
        "EXEC measure @v OUTPUT | UPDATE {a} SET n = @v",
        "DELETE {a} WHERE n % 3 = 0 IF @@ROWCOUNT > 0 INSERT {b} VALUES ({n})",
        "IF (SELECT count(*) FROM {a}) > 1000 THROW 50000, 'too many', 1;",
        "SET DATEFIRST 3 | INSERT {a} VALUES (@@DATEFIRST)",
        "DECLARE @s{n} nvarchar(99) = 'UPDATE ' + lower('{a}') + ' SET n = n + 1' | EXEC (@s{n})",
    ],
}
_ROUTINES = {
    "sqlite": [],
    "postgresql": [
        "CREATE SEQUENCE ids",
        "CREATE SCHEMA other",
        "CREATE TABLE other.twin (n int)",
        "CREATE PROCEDURE rescale(k int) LANGUAGE sql AS 'UPDATE t2 SET n = n * 3 % 1000 + k'",
        "CREATE PROCEDURE append(k int) LANGUAGE sql AS 'INSERT INTO t3 VALUES (k)'",
        "CREATE PROCEDURE measure(INOUT k int) LANGUAGE sql AS 'SELECT count(*)::int FROM t4'",
        "CREATE PROCEDURE stash() LANGUAGE plpgsql AS $$ BEGIN DROP TABLE IF EXISTS stashed; "
        "CREATE TEMP TABLE stashed AS SELECT * FROM t5; END $$",
        "CREATE PROCEDURE nested(k int) LANGUAGE plpgsql "
        "AS 'BEGIN CALL rescale(k); CALL append(k + 1); END'",
    ],
    "sqlserver": [
        "CREATE PROCEDURE rescale @k int AS UPDATE t2 SET n = n * 3 % 1000 + @k",
        "CREATE PROCEDURE append @k int AS INSERT t3 VALUES (@k)",
        "CREATE PROCEDURE measure @k int OUTPUT AS SELECT @k = count(*) FROM t4",
        "CREATE PROCEDURE nested @k int AS BEGIN EXEC rescale @k; EXEC append @k; END",
    ],
}
#: By form: the file to import, and the SQL that runs the program after that file has run.
_FRAMES = {
    "postgresql master": (
        "CREATE OR REPLACE PROCEDURE master(base int DEFAULT 7) LANGUAGE plpgsql AS $body$\n"
        "DECLARE v int := 0; started timestamptz;\nBEGIN\n{}\nEND $body$;",
        "CALL master()",
    ),
    "sqlserver master": (
        "DROP PROCEDURE IF EXISTS load_all\nGO\nCREATE PROCEDURE load_all @base int = 7 AS\n"
        "DECLARE @v int = 0, @started datetime\n{}",
        "EXEC load_all",
    ),
}
FORMS = list(_TEMPLATES)


def list_tables(dialect):
    return [
        *TABLES,
        "stage",
        "child",
        "parent",
        "twin",
        *["other.twin"] * (dialect == "postgresql"),
    ]


def list_schema_statements(dialect):
    return [
        *(f"CREATE TABLE {name} (n int)" for name in (*TABLES, "stage", "twin")),
        "CREATE TABLE parent (n int PRIMARY KEY)",
        "CREATE TABLE child (n int REFERENCES parent (n) ON DELETE CASCADE)",
        *_ROUTINES[dialect],
    ]


def build_reset_script(dialect):
    return ";".join(
        [
            *(f"DELETE FROM {name}" for name in list_tables(dialect)),
            *(f"INSERT INTO {name} VALUES ({index})" for index, name in enumerate(TABLES)),
            *["ALTER SEQUENCE ids RESTART"] * (dialect == "postgresql"),
        ]
    )


def generate_program(form, generator):
    """Return the text of a file to import, and any SQL that then runs the program."""
    parts = []
    for number in range(_TEMPLATE_COUNT):
        template = generator.choice(generator.choice([_COMMON_TEMPLATES, _TEMPLATES[form]]))
        a, b = generator.sample(TABLES, 2)
        for offset, part in enumerate(template.format(a=a, b=b, n=number + 1).split(" | ")):
            parts.append((number + offset * generator.choice([0.5, 0.5, 1.5, 2.5]), part))
    frame, call = _FRAMES.get(form, ("{}", ""))
    return frame.format("\n".join(part for _, part in sorted(parts))), call


def generate_delay(form, generator):
    """Return SQL that uses no table and takes up to about 0.2 s, for the start of a script."""
    fraction = generator.random()
    # SQLite cannot sleep, and Babelfish has no WAITFOR.
    return {
        "postgresql": f"SELECT pg_sleep({fraction * 0.2:.3f});\n",
        "sqlite": "WITH RECURSIVE c (i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM c "
        f"WHERE i < {fraction * 500_000:.0f}) SELECT count(*) FROM c;\n",
        "sqlserver": f"DECLARE @i int = {fraction * 20_000:.0f} WHILE @i > 0 SET @i -= 1\nGO\n",
    }[form.split()[0]]
