"""Builders for the XML of process definitions."""

from xml.sax.saxutils import escape, quoteattr


def build_process(
    name, body=None, *, reads=(), writes=(), shares=(), after=(), extra="", **attributes
):
    """Return a <Process>. The default `body` is a step that appends to the execution trace."""
    if body is None:
        body = build_python("steps:step") + build_parameters(name=name)
    attribute_text = "".join(f" {key}={quoteattr(str(value))}" for key, value in attributes.items())
    return (
        f"<Process name={quoteattr(name)}{attribute_text}>"
        + _build_list("Inputs", "Resource", reads)
        + _build_list("Outputs", "Resource", writes)
        + _build_list("Outputs", "Resource", shares, ' shared="true"')
        + _build_list("After", "Process", after)
        + f"{body}{extra}</Process>"
    )


def build_parameters(**values):
    items = (
        f'<Parameter name="{name}" value={quoteattr(str(value))}/>'
        for name, value in values.items()
    )
    return f"<Parameters>{''.join(items)}</Parameters>"


def build_command(text):
    return f"<Command>{escape(text)}</Command>"


def build_sql(text):
    return f"<Sql>{escape(text)}</Sql>"


def build_python(function):
    return f"<Python>{function}</Python>"


def _build_list(tag, item_tag, names, attribute_text=""):
    items = "".join(f"<{item_tag} name={quoteattr(name)}{attribute_text}/>" for name in names)
    return f"<{tag}>{items}</{tag}>" if names else ""
