"""After any sequence of edits, a run with the cache gives the results of a run without it."""

import linecache
import os
import random
import sqlite3
from contextlib import closing
from pathlib import Path

import cv2
import numpy as np
import pandas as pd
import pytest

import avflow

HEADER = """
import functools, importlib, linecache, os, sqlite3, subprocess
from contextlib import closing
from pathlib import Path
import cv2
import numpy as np
from avflow import node, per_process

DATA = Path(__file__).parent / "data"
MEMO = {}

def read_number(path):
    return int(Path(path).read_text())

def read_into_dict(path):
    if path not in MEMO:
        MEMO[path] = read_number(path)
    return MEMO[path]

def read_into_default(path, memo={}):
    return memo[path] if path in memo else memo.setdefault(path, read_number(path))

class Table:
    rows = {}
    @classmethod
    def read(cls, path):
        if path not in cls.rows:
            cls.rows[path] = read_number(path)
        return cls.rows[path]

def query(path):
    with closing(sqlite3.connect(path)) as connection:
        return connection.execute("select * from numbers").fetchone()[0]

def run(*arguments, **options):
    return int(subprocess.check_output(*arguments, **options))

read_cached = functools.cache(read_number)
read_per_process = per_process(read_number)
"""
# The expression that each node returns. `speaker` is shared by several items.
READERS = {
    "open": "read_number(DATA / speaker / 'value')",
    "functools_cache": "read_cached(DATA / speaker / 'value')",
    "per_process_loader": "read_per_process(DATA / speaker / 'value')",
    "global_dict": "sum(read_into_dict(DATA / name / 'value') for name in ('ann', speaker))",
    "default_argument": "read_into_default(DATA / speaker / 'value')",
    "class_attribute": "Table.read(DATA / speaker / 'value')",
    "library_cache": "int(linecache.getline(str(DATA / speaker / 'value'), 1))",
    "exists": "int((DATA / speaker / 'marker').exists())",
    "is_dir": "int(os.path.isdir(DATA / speaker / 'directory'))",
    "access": "int(os.access(DATA / speaker / 'marker', os.R_OK))",
    "size": "(DATA / speaker / 'value').stat().st_size",
    "glob": "len(list((DATA / speaker).glob('*')))",
    "symlink": "read_number((DATA / 'current').resolve() / 'value')",
    "memory_map": "int(np.memmap(DATA / speaker / 'bytes')[0])",
    "sqlite": "query(DATA / speaker / 'numbers')",
    "native_library": "int(cv2.imread(f'{DATA}/{speaker}/' + 'image.' + 'png')[0, 0, 0])",
    "program_option": "run(['dd', 'status=none', f'if={DATA}/{speaker}/value'])",
    "program_directory": "run(['cat', 'value'], cwd=DATA / speaker)",
    "shell_pattern": "run(f'cat {DATA}/{speaker}/val*', shell=True)",
    "shell_variable": "run('echo ${LAB_GAIN:-0}', shell=True)",
    "variable": "int(os.environ.get('LAB_GAIN', 0))",
    "variable_names": "sum(name.startswith('LAB_') for name in os.environ)",
    "dynamic_import": "importlib.import_module('lab_' + speaker).VALUE",
}
SPEAKERS = ("ann", "bob")
CORPUS = pd.DataFrame({"id": list("abcd"), "speaker": [*SPEAKERS, *SPEAKERS], "index": range(4)})


def write_number_files(speaker, number):
    directory = Path("data", speaker)
    (directory / "value").write_text(str(number))
    (directory / "bytes").write_bytes(bytes([number]))
    cv2.imwrite(str(directory / "image.png"), np.full((1, 1), number, np.uint8))
    with closing(sqlite3.connect(directory / "numbers")) as connection:
        script = f"drop table if exists numbers; create table numbers as select {number}"
        connection.executescript(f"pragma synchronous = off; {script}")


def write_helper(speaker, number):
    Path(f"lab_{speaker}.py").write_text(f"VALUE = {number}")


def toggle_marker(speaker, number):
    path = Path("data", speaker, "marker")
    path.unlink() if path.exists() else path.touch()


def toggle_directory(speaker, number):
    path = Path("data", speaker, "directory")
    path.rmdir() if path.exists() else path.mkdir()


def retarget_link(speaker, number):
    link = Path("data/current")
    target = "bob" if link.is_symlink() and link.readlink().name == "ann" else "ann"
    link.unlink(missing_ok=True)
    link.symlink_to(target)


def toggle_variable(speaker, number):
    if os.environ.pop("LAB_GAIN", None) is None:
        os.environ["LAB_GAIN"] = str(number)


EDITS = (
    write_number_files,
    write_helper,
    toggle_marker,
    toggle_directory,
    retarget_link,
    toggle_variable,
)


@pytest.fixture
def run_readers(write, monkeypatch):
    """Return a function that runs every reader, and returns the values and the computed counts."""
    monkeypatch.setenv("LAB_GAIN", "1")
    plugins, steps = [], {}
    # Each reader has a module of its own, so that no reader's dependencies can cover another's.
    for name, expression in READERS.items():
        source = f"{HEADER}\n@node(random=False)\ndef read(speaker: str, index: int) -> int:\n"
        plugins.append(write(f"read_{name}.py", f"{source}    return {expression}\n"))
        inputs = {"speaker": "corpus.speaker", "index": "corpus.index"}
        steps[name] = {"map": f"read_{name}.read", "in": inputs}
    for speaker, number in zip(SPEAKERS, (1, 20), strict=True):
        Path("data", speaker).mkdir(parents=True)
        write_number_files(speaker, number)
        write_helper(speaker, number)
    retarget_link("ann", 0)

    def run(cache):
        linecache.clearcache()  # As in a new process.
        graph = {"steps": steps, "outputs": list(steps)}
        result = avflow.run(graph, CORPUS, plugins=plugins, jobs=1, cache=cache).compute()
        assert result.failures == []
        return {name: result[name]["value"].tolist() for name in steps}, dict(result.computed)

    return run


@pytest.mark.parametrize("seed", [0])
def test_cached_run_equals_cold_run_after_random_edits(run_readers, seed):
    generator = random.Random(seed)
    edits = [*EDITS, *generator.choices(EDITS, k=2)]
    generator.shuffle(edits)
    run_readers("cache")
    for edit_index, edit in enumerate(edits):
        edit(generator.choice(SPEAKERS), generator.randrange(2, 200))
        expected, _ = run_readers(f"cold-{edit_index}")
        actual, _ = run_readers("cache")
        assert actual == expected, edit.__name__


def test_only_changes_of_content_recompute_and_only_the_affected_items(run_readers):
    run_readers("cache")
    for index, path in enumerate(Path("data/ann").iterdir()):
        path.touch()
        os.link(path, f"link-{index}")
    assert run_readers("cache")[1] == {}

    write_number_files("bob", 3)
    computed = run_readers("cache")[1]
    for name in ("open", "size", "memory_map", "sqlite", "native_library", "program_option"):
        assert computed[name] == 2, name
    assert computed.keys().isdisjoint(["exists", "glob", "symlink", "variable", "dynamic_import"])
