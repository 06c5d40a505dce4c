"""Replaces Agent's tokens, such as `$(ESCAPE_SQUOTE(JOBNAME))`, in a step's command."""

import re

from orchestrator.databases.sqlserver.syntax import SYNTAX, is_module_definition, split_script
from orchestrator.importer.agent.job import JobStep
from orchestrator.importer.implicit_calls import has_implicit_call

_TOKEN_PATTERN = re.compile(
    r"""\$\(ESCAPE_(?P<macro>NONE|SQUOTE|DQUOTE|RBRACKET)\((?P<name>[\w-]+|WMI\(\w+\))\)\)
    |\$\((?P<bare_name>A-(?:DBN|SVR|ERR|SEV|MSG)|DATE|INST|JOBID|JOBNAME|MACH|MSSA|OSCMD|SQLDIR
        |SQLLOGDIR|SRVR|STEPCT|STEPID|STEPNAME|STRTDT|STRTTM|TIME|WMI\(\w+\))\)""",
    re.VERBOSE,
)
_ESCAPED_CHARACTERS = {"SQUOTE": "'", "DQUOTE": '"', "RBRACKET": "]"}
#: The T-SQL for the tokens whose values are known only at run time.
_EXPRESSIONS = {
    "STRTDT": "CONVERT(char(8), CAST(:batch_date AS date), 112)",
    "DATE": "CONVERT(char(8), GETDATE(), 112)",
    "SRVR": "@@SERVERNAME",
}
_VARIABLE_PREFIX = "@agent_token_"
_VARIABLE_PATTERN = re.compile(rf"(?P<quote>'?){_VARIABLE_PREFIX}(?P<name>[A-Z]+)(?P=quote)")


def replace_constant_tokens(step: JobStep, job_name: str) -> str:
    """Return the command of `step`, with the values of the tokens that never change."""
    values = {"JOBNAME": job_name, "STEPNAME": step.step_name, "STEPID": str(step.step_id)}

    def replace_token(match: re.Match[str]) -> str:
        if (value := values.get(_get_name(match))) is None:
            return match[0]
        character = _ESCAPED_CHARACTERS.get(match["macro"])
        return value.replace(character, character * 2) if character else value

    return _TOKEN_PATTERN.sub(replace_token, step.command)


def list_tokens(command: str) -> list[str]:
    return list(dict.fromkeys(map(_get_name, _TOKEN_PATTERN.finditer(command))))


def replace_sql_tokens(sql: str) -> str | None:
    """Return `sql` with a variable for each token, or None if a variable cannot replace one.

    A variable can replace a token that is a whole number or a whole string, in a single batch.
    """
    marked_sql = _TOKEN_PATTERN.sub(lambda match: _VARIABLE_PREFIX + _get_name(match), sql)
    tokens = list(SYNTAX.iterate_tokens(marked_sql))
    # The declarations will be first in the batch.
    pieces = ["EXEC "] if has_implicit_call(tokens) else []
    offset = 0
    declarations: dict[str, str] = {}
    for token in tokens:
        if _VARIABLE_PREFIX not in token.text:
            continue
        match = _VARIABLE_PATTERN.fullmatch(token.text)
        if not match or (name := match["name"]) not in _EXPRESSIONS:
            return None
        if name == "SRVR" and not match["quote"]:
            return None
        suffix, sql_type = ("_text", "nvarchar(128)") if match["quote"] else ("", "int")
        variable = f"{_VARIABLE_PREFIX}{name.lower()}{suffix}"
        declarations[variable] = f"DECLARE {variable} {sql_type} = {_EXPRESSIONS[name]};\n"
        preceding_text = marked_sql[offset : token.start]
        if match["quote"]:
            preceding_text = re.sub(r"\b[Nn]\Z", "", preceding_text)
        pieces += preceding_text, f" {variable} "
        offset = token.end
    batches = split_script(marked_sql)
    if declarations and (len(batches) > 1 or is_module_definition(batches[0])):
        return None
    return "".join((*declarations.values(), *pieces, marked_sql[offset:]))


def _get_name(match: re.Match[str]) -> str:
    return match["name"] or match["bare_name"]
