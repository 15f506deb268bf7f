"""Which edits to a plugin file invalidate one of its nodes."""

from textwrap import dedent

import pandas as pd
import pytest

import avflow

FRAME = pd.DataFrame({"id": ["a"], "n": [1]})
GRAPH = {"steps": {"out": {"map": "lab.compute", "in": {"n": "corpus.n"}}}, "outputs": ["out"]}
TEMPLATE = """
from avflow import node
{definitions}
@node
def compute(n: int) -> int:
    return {expression}
"""


def run_with_each_value(write, definitions, expression):
    """Return the node's result and the number of calls, with VALUE replaced by 3 and then 40."""
    source = TEMPLATE.format(definitions=dedent(definitions), expression=expression)
    write("registry.py", "table = []\ndef add(item): table.append(item)")
    outcomes = []
    for value in ("3", "40"):
        plugin = write("lab.py", source.replace("VALUE", value))
        result = avflow.run(GRAPH, FRAME, plugins=[plugin], jobs=1).compute()
        outcomes.append((result["out"]["value"].item(), result.computed.total()))
    return outcomes


@pytest.mark.parametrize(
    "definitions",
    [
        "@node(stage='metric')\ndef evaluate(estimate: int) -> int: return VALUE",
        "THRESHOLD = VALUE\ndef evaluate(): return THRESHOLD",
        "import math as mathVALUE",
        "def evaluate():\n    import missing_libraryVALUE",
        "from dataclasses import dataclass\n@dataclass\nclass Scores:\n    count: int = VALUE",
        "def evaluate(): return VALUE\nif __name__ == '__main__': evaluate()",
    ],
)
def test_edit_to_unreachable_definition_keeps_result(write, definitions):
    assert run_with_each_value(write, definitions, "n") == [(1, 1), (1, 0)]


@pytest.mark.parametrize(
    ("definitions", "expression"),
    [
        ("A = VALUE\ndef get_a(): return A\ndef get_b(): return get_a()", "get_b()"),
        ("@node\ndef other(n: int) -> int: return VALUE", "other(n)"),
        ("def get_value(): return VALUE", "globals()['get_' + 'value']()"),
        ("def get_value(): return VALUE", "eval('get_' + 'value()')"),
        ("import sys\nvalue = VALUE", "getattr(sys.modules[__name__], 'val' + 'ue')"),
        ("import registry\n@registry.add\ndef f(): return VALUE", "registry.table[-1]()"),
        ("table = []\nunused = table.append(VALUE)", "table[0]"),
        ("table = []\ndef unused(default=table.append(VALUE)): pass", "table[0]"),
        ("table = []\nclass Unused:\n    table.append(VALUE)", "table[0]"),
        ("class A: pass\nclass B(A): value = VALUE", "A.__subclasses__()[-1].value"),
        ("def set_up():\n    global value\n    value = VALUE\nset_up()", "value"),
    ],
)
def test_edit_to_reachable_definition_recomputes(write, definitions, expression):
    assert run_with_each_value(write, definitions, expression) == [(3, 1), (40, 1)]
