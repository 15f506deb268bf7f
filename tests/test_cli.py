"""Argument parsing and start-up of the `avflow` command."""

import sys
import traceback

import pytest

import avflow
from avflow.cli.app import COMMAND_NAMES
from avflow.cli.options import expand_wildcards


def test_every_command_module_is_registered(root):
    modules = (root / "avflow" / "cli" / "commands").glob("[!_]*.py")
    assert sorted(COMMAND_NAMES) == sorted(path.stem for path in modules)


@pytest.mark.parametrize("name", COMMAND_NAMES)
def test_command_prints_help(cli, name):
    result = cli(name, "-h")
    assert result.code == 0
    assert result.out.startswith(f"Usage: avflow {name} ")


def test_version_option_prints_version(cli):
    result = cli("--version")
    assert result.code == 0
    assert result.out == f"avflow {avflow.__version__}\n"


@pytest.mark.parametrize(
    ("command_line", "expected_message"),
    [
        ("", "Missing command"),
        ("enhanse", "Did you mean 'enhance'?"),
        ("fit vsep -o x.model", "Missing option '--corpus'"),
        ("run vsep -o out", "run needs --corpus"),
        ("check vsep --jobs 2", "No such option: --jobs"),
        ("enhance a.wav -o b.wav --track first", "expected a number or 'all', got 'first'"),
        ("enhance a.wav -o b.wav --column s1", "expected NAME=VALUE, got 's1'"),
        ("export data -o out --format htk", "'lhotse', 'kaldi'"),
    ],
)
def test_invalid_call_exits_with_2(cli, command_line, expected_message):
    result = cli(*command_line.split())
    assert result.code == 2
    assert expected_message in result.err


def test_help_imports_neither_numpy_nor_rich(spawn):
    result = spawn("-X", "importtime", "-m", "avflow", "--help", program=[sys.executable])
    modules = {line.rpartition("|")[2].strip() for line in result.err.splitlines()}
    assert modules & {"typer", "numpy", "rich"} == {"typer"}


def test_wildcards_expand_unless_a_file_has_that_name(write):
    for name in ("a.wav", "b.wav", "[a].wav"):
        write(name, "")
    paths = expand_wildcards(["?.wav", "[a].wav", "*.mov"])
    assert list(map(str, paths)) == ["a.wav", "b.wav", "[a].wav", "*.mov"]


def test_pdb_option_opens_debugger_in_failing_node(cli, write, monkeypatch):
    write("lab.py", "from avflow import node\n@node\ndef fail(x: str) -> float: return 1 / 0")
    write("g.yaml", "avflow: 1\nsteps: {s: {map: lab.fail, in: {x: corpus.id}}}\noutputs: [s]")
    write("m.csv", "id\na")
    tracebacks = []
    monkeypatch.setattr("pdb.post_mortem", tracebacks.append)
    result = cli("run", "g.yaml", "--corpus=m.csv", "--plugin=lab.py", "-o", "out", "--pdb")
    assert result.code == 1
    assert [traceback.extract_tb(entry)[-1].name for entry in tracebacks] == ["fail"]


def test_fit_enhancer_states_required_video_duration_in_first_line(cli):
    result = cli("fit", "enhancer", "--corpus=missing", "-o", "me.model")

    assert result.err.startswith("enhancer needs 30 minutes of one person's video")
