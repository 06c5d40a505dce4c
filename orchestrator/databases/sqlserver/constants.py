"""T-SQL constants that are needed without loading the rest of the dialect."""

DEFAULT_SCHEMA = "dbo"
BEGIN_SQL = "BEGIN TRANSACTION"
ROLLBACK_SQL = "IF @@TRANCOUNT > 0 ROLLBACK"
