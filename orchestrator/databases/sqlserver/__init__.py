"""SQL Server, through pyodbc. `database.DATABASE` is the entry point."""
