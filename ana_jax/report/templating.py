"""Renders the Jinja templates."""

from typing import Any

import jinja2

from ana_jax.report.text import format_number, replace_surrogates


def render_template(template_name: str, **context: Any) -> str:
    """Renders a file of templates/. Each value in `context` is HTML-escaped unless it is Markup."""
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("ana_jax.report"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["format_number"] = format_number
    return replace_surrogates(environment.get_template(template_name).render(context))
