"""Run the manual's code blocks as they are written, and check its links."""

import re
import shlex
import shutil
import sys
from glob import glob
from pathlib import Path

import pandas as pd
import pytest


def read_code_blocks(page_path, language):
    return re.findall(rf"```{language}\n(.*?)```", page_path.read_text("utf-8"), re.DOTALL)


def parse_shell_arguments(command):
    """Return the arguments after the program's name, with glob patterns expanded."""
    arguments = []
    for token in shlex.split(command)[1:]:
        arguments += glob(token) or [token]  # noqa: PTH207
    return arguments


@pytest.fixture
def demo_directory(demo, demo_cache, monkeypatch):
    """Provide the corpus that `avflow demo` leaves in the working directory."""
    shutil.copytree(demo.parent, "avflow-demo/corpus")
    monkeypatch.setenv("AVFLOW_CACHE", str(demo_cache))


@pytest.mark.usefixtures("demo_directory")
def test_plugin_tutorial_runs(root, spawn):
    page_path = root / "docs" / "plugins.md"
    for code in read_code_blocks(page_path, "python"):
        file_name = code.split()[1]  # Each block starts with the comment `# FILE`.
        with Path(file_name).open("a") as file:
            file.write(code)
    commands = "".join(read_code_blocks(page_path, "sh")).replace("\\\n", "").splitlines()
    assert len(commands) == 4
    for command in commands:
        result = spawn(*parse_shell_arguments(command))
        assert result.code == 0, result.err
    assert '"segments": [{"label": ' in result.out
    result = spawn("-m", "pytest", "test_mylab.py", program=[sys.executable])
    assert "1 passed" in result.out, result.out


@pytest.mark.usefixtures("demo_directory")
def test_python_page_runs(root, spawn):
    script = "".join(read_code_blocks(root / "docs" / "python.md", "python"))
    result = spawn("-c", script, program=[sys.executable])
    assert result.code == 0, result.err
    assert "log_mmse" in result.out
    assert result.out.endswith("(65, 35)\n")
    assert len(list(Path("cleaned").glob("[!.]*"))) == 1


def test_graphs_page_example_prints_row_for_each_snr(root, cli, write, demo):
    graph_path = write("example.yaml", read_code_blocks(root / "docs" / "graphs.md", "yaml")[0])
    result = cli("run", graph_path, "--corpus", demo, "-o", "out", "-j1")
    assert result.code == 0, result.err
    assert result.out.count("log_mmse") == 2


def test_readme_graph_classifies_most_frames(root, cli, write, demo, demo_cache):
    graph_path = write("readme.yaml", read_code_blocks(root / "README.md", "yaml")[0])
    result = cli("run", graph_path, "--corpus", demo, "--cache", demo_cache, "-o", "out", "-j1")
    assert result.code == 0, result.err
    assert pd.read_csv("out/score.csv").frames.mean() > 80


def test_relative_links_point_to_existing_files(root):
    broken_links = []
    for page_path in (root / "README.md", root / "examples" / "README.md", *root.glob("docs/*.md")):
        for target in re.findall(r"\]\(([^)#:]+)[)#]", page_path.read_text("utf-8")):
            if not (page_path.parent / target).exists():
                broken_links.append((page_path.name, target))
    assert broken_links == []
