"""One template for each role, with a `system` block that calls share and a `user` block that differs."""

from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

_TEMPLATES = Environment(
    loader=PackageLoader("relforge", "prompts"), undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True
)


def messages(role: str, /, **variables: Any) -> list[tuple[str, str]]:
    """The request of `role`. A variable that the template uses and the caller lacks is an error."""
    template = _TEMPLATES.get_template(f"{role}.jinja")
    context = template.new_context(variables)
    return [(part, "".join(template.blocks[part](context)).strip()) for part in ("system", "user")]
