"""Escape CSV cells that a spreadsheet would evaluate, and restore them exactly."""

import re

# Leading apostrophes are matched too, so that escaping is reversible.
FORMULA_START = re.compile(r"'*[=+\-@\t\r]")
NUMBER = re.compile(r"[+-]?([0-9]+(\.[0-9]*)?|\.[0-9]+)([eE][+-]?[0-9]+)?")


def escape_cell(text: str) -> str:
    """Prefix an apostrophe if `text` could be a formula. A signed number is not one."""
    if FORMULA_START.match(text) and not NUMBER.fullmatch(text):
        return f"'{text}"
    return text


def unescape_cell(text: str) -> str:
    """Remove the apostrophe that marks a possible formula as text."""
    if text.startswith("'") and FORMULA_START.match(text):
        return text[1:]
    return text
