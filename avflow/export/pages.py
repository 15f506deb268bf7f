"""Render the HTML templates in this directory."""

import base64
from pathlib import Path
from typing import Any

from jinja2 import Environment, FileSystemLoader

from .table_text import format_cell


def render_template(template_name: str, **variables: Any) -> str:
    """Return the page for the file `template_name`. All text in `variables` is escaped."""
    loader = FileSystemLoader(Path(__file__).parent)
    environment = Environment(loader=loader, autoescape=True, trim_blocks=True, lstrip_blocks=True)
    environment.filters["format_cell"] = format_cell
    environment.filters["base64"] = lambda content: base64.b64encode(content).decode()
    return environment.get_template(template_name).render(variables)
