"""PostgreSQL, through psycopg 3. `database.DATABASE` is the entry point."""
