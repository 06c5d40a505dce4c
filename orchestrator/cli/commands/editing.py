"""Commands that print the files with which a shell or an editor completes input."""

from typing import Annotated, Literal

import typer

from orchestrator.cli.output import print_xml, write_line
lazy from orchestrator.cli.completion import SCRIPTS
lazy from orchestrator.config.process_files.xsd import generate_xsd

app = typer.Typer()


@app.command("completion")
def print_completion_script(
    shell: Annotated[
        Literal["bash", "zsh", "fish"], typer.Argument(metavar="bash|zsh|fish", help="The shell.")
    ],
) -> None:
    """Print a shell's completion script.

    For bash, add `eval "$(orchestrator completion bash)"` to ~/.bashrc. For zsh, add
    `eval "$(orchestrator completion zsh)"` to ~/.zshrc, after compinit. For fish, run
    `orchestrator completion fish > ~/.config/fish/completions/orchestrator.fish`.

    The script completes commands and options, and the names of the processes, groups and tags in
    the files under processes/. It never opens the store.
    """
    write_line(SCRIPTS[shell].strip())


@app.command("xml-schema")
def print_xml_schema() -> None:
    """Print the XML Schema of process files.

    An editor uses it to complete and check them. It includes the elements of installed plugins.
    """
    print_xml(generate_xsd())
