"""Finds the procedure call that starts a T-SQL batch, which needs no EXEC."""

from collections.abc import Sequence

from orchestrator.databases.script import Token
from orchestrator.inference.parsing.nodes import split_words

#: The words that start another statement. A procedure of such a name is called with EXEC.
_STATEMENT_WORDS = split_words(
    """ADD ALTER BACKUP BEGIN BREAK BULK CHECKPOINT CLOSE COMMIT CONTINUE COPY CREATE DBCC
    DEALLOCATE DECLARE DELETE DENY DISABLE DROP ELSE ENABLE END EXEC EXECUTE FETCH GET GOTO GRANT IF
    INSERT KILL MERGE MOVE OPEN PRINT RAISERROR READTEXT RECEIVE RECONFIGURE RENAME RESTORE RETURN
    REVERT REVOKE ROLLBACK SAVE SELECT SEND SET SETUSER SHUTDOWN THROW TRUNCATE UPDATE UPDATETEXT
    USE WAITFOR WHILE WITH WRITETEXT"""
)


def has_implicit_call(tokens: Sequence[Token]) -> bool:
    """Return whether the batch `tokens` starts with the name of a procedure."""
    if not tokens:
        return False
    text = tokens[0].text
    is_name = (text[0].isalpha() or text[0] in '_#["') and text.upper() not in _STATEMENT_WORDS
    is_label = len(tokens) > 1 and tokens[1].text == ":"
    return is_name and not is_label
