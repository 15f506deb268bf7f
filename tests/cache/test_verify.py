"""`avflow verify` recomputes cached results, and reports those that differ."""

from pathlib import Path

import pytest

PLUGIN = """
import os
import numpy as np
from avflow import Array, Many, node

@node(random=False)
def read_hidden(x: int) -> Array:
    # The script's own reads cannot be traced.
    return np.array([x * float(os.popen("sh script").read())])

@node
def compute_total(values: Many[Array]) -> float:
    return float(sum(values)[0])
"""
GRAPH = """
avflow: 1
steps:
  hidden: {map: lab.read_hidden, in: {x: corpus.x}}
  total: {reduce: lab.compute_total, in: {values: hidden}}
outputs: [total]
"""
ARGUMENTS = ("graph.yaml", "--corpus=manifest.csv", "--plugin=lab.py", "-j1")


@pytest.fixture(autouse=True)
def project(write):
    write("lab.py", PLUGIN)
    write("graph.yaml", GRAPH)
    write("manifest.csv", "id,x\na,0\nb,1\nc,2\n")
    write("script", "cat factor")
    write("factor", "2")


@pytest.fixture
def cached_run(cli):
    assert cli("run", *ARGUMENTS, "-o", "out").code == 0


@pytest.mark.parametrize(
    ("options", "expected_count"), [([], 4), (["--sample-count=2"], 3), (["total"], 1)]
)
def test_verify_checks_sample_of_each_step(cached_run, cli, options, expected_count):
    result = cli("verify", *ARGUMENTS, *options)
    assert result.code == 0
    assert result.out == f"Checked {expected_count} results: 0 differ from the cache\n"


def test_verify_names_stale_items_and_no_downstream_step(cached_run, spawn, write):
    write("factor", "3")
    result = spawn("verify", *ARGUMENTS, "-j2")
    assert result.code == 1
    assert result.out.splitlines() == [
        "hidden: b: the recomputed value differs from the cache",
        "hidden: c: the recomputed value differs from the cache",
        "Checked 4 results: 2 differ from the cache",
    ]


def test_verify_accepts_rounding_differences(cached_run, cli, write):
    write("factor", "2.0000001")
    assert cli("verify", *ARGUMENTS).code == 0


def test_verify_reports_node_that_now_fails(cached_run, cli, write):
    write("factor", "text")
    result = cli("verify", *ARGUMENTS)
    assert result.code == 1
    assert "hidden: a: it now fails: ValueError" in result.out


def test_verify_stores_no_result(cached_run, cli, write):
    def list_result_packs():
        packs = Path(".avflow-cache").rglob("*.pack")
        return {path for path in packs if not path.parent.name.startswith("files")}

    expected = list_result_packs()
    write("factor", "3")
    cli("verify", *ARGUMENTS)
    assert list_result_packs() == expected


@pytest.mark.parametrize(
    ("options", "expected_message"),
    [
        ([], "holds no current result"),
        (["--sample-count=0"], "sample_count must be at least 1, got 0"),
        (["totl"], "no output needs a step 'totl'"),
    ],
)
def test_verify_rejects_empty_cache_and_invalid_arguments(cli, options, expected_message):
    result = cli("verify", *ARGUMENTS, *options)
    assert result.code == 2
    assert expected_message in result.err
