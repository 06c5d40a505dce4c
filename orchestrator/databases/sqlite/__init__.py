"""SQLite, through the sqlite3 module. `database.DATABASE` is the entry point."""
