"""A result is reused only while everything that its node really read is unchanged."""

import json
import os
import shutil
import sys
import time
from pathlib import Path

import pytest

from avflow.cache.attribution import MAX_STATE_CHANGE_COUNT

HEADER = (
    "import functools, importlib, os, subprocess\nfrom pathlib import Path\nfrom avflow import *\n"
)
GRAPH = """
avflow: 1
steps:
  s: {map: lab.f, in: {x: corpus.x}}
  total: {reduce: sums.total, in: {values: s}}
outputs: [total]
"""


@pytest.fixture
def lab(write, cli, monkeypatch, tmp_path):
    """Runs `lab.f` over the values 1 and 2, and gives their sum and what was computed."""
    write("m.csv", "id,split,x\na,train,1\nb,test,2\n")
    write("g.yaml", GRAPH)
    write("sums.py", HEADER + "@node\ndef total(values: Many[int]) -> int: return sum(values)")
    monkeypatch.syspath_prepend(tmp_path / "site-packages")
    before = set(sys.modules)

    def run(*more, start=cli):
        words = ["g.yaml", "--corpus=m.csv", "--plugin=lab.py", "--plugin=sums.py", *more]
        process = start("run", *words, "-o", "out", *["-j1"] * (start is cli))
        assert process.code == 0, process.err
        computed = json.loads(Path("out/run.json").read_text())["computed"]
        return int(Path("out/total.json").read_text()), computed

    yield run
    for name in set(sys.modules) - before:
        if str(tmp_path) in str(getattr(sys.modules[name], "__file__", "")):
            del sys.modules[name]


def build_node_source(body, above="", parameters=""):
    return f"{HEADER}{above}\n@node\ndef f(x: int{parameters}) -> int: return x * {body}\n"


FACTORY = HEADER + "def make(k):\n    @node\n    def g(x: int) -> int: return x * k\n    return g"
# The files, of which the one with K in it is written with 2 and then with 7.
CASES = {
    "factory": {"lab.py": "from helper import make\nf = make(K)", "helper.py": FACTORY},
    "configured helper": {
        "lab.py": "import helper, config\nf = helper.make(config.k)",
        "helper.py": FACTORY,
        "config.py": "k = K",
    },
    "re-export": {
        "lab.py": build_node_source("get()", "from pk import get"),
        "pk/__init__.py": "from .mK import get",
        "pk/get.py": "",
        "pk/m2.py": "def get(): return 2",
        "pk/m7.py": "def get(): return 7",
    },
    "registered on import": {
        "lab.py": build_node_source("table[0]", "from pk import table"),
        "pk/__init__.py": "from .base import table\nfrom . import filler",
        "pk/base.py": "table = []",
        "pk/filler.py": "from .base import table\ntable.append(K)",
    },
    "importlib on load": {
        "lab.py": build_node_source("k", "k = importlib.import_module('hel' + 'per').k"),
        "helper.py": "k = K",
    },
    "importlib in a call": {
        "lab.py": build_node_source("importlib.import_module('hel' + 'per').k"),
        "helper.py": "from deeper import k",
        "deeper.py": "k = K",
    },
    "file on load": {
        "lab.py": build_node_source("k", "k = int(Path('k.txt').read_text())"),
        "k.txt": "K",
    },
    "file in a call": {"lab.py": build_node_source("int(open('k.txt').read())"), "k.txt": "K"},
    "file read once": {
        "lab.py": build_node_source(
            "k()", "k = functools.cache(lambda: int(open('k.txt').read()))"
        ),
        "k.txt": "K",
    },
    "file read by a program": {
        "lab.py": build_node_source("int(subprocess.check_output(['cat', 'k.txt']))"),
        "k.txt": "K",
    },
    "file that the code names": {
        "lab.py": build_node_source("int(os.popen('cat ' + NAME).read())", "NAME = 'k.txt'"),
        "k.txt": "K",
    },
    "module copied into site-packages": {
        "lab.py": build_node_source("loose.k", "import loose"),
        "site-packages/loose.py": "k = K",
    },
    "text that names a file": {
        "lab.py": build_node_source(
            "int(os.popen(f'cat {p[0]}').read())", "", ", *, p: list = ['k.txt']"
        ),
        "k.txt": "K",
    },
}


@pytest.mark.parametrize("case", CASES)
def test_edit_to_dependency_recomputes_result(lab, write, case):
    for k in (2, 7, 2):
        for name, text in CASES[case].items():
            write(name, text.replace("K", str(k)))
        assert lab()[0] == 3 * k
        assert lab() == (3 * k, {})


def test_memoized_file_is_dependency_of_items_that_did_not_open_it(lab, write, spawn):
    write("lab.py", CASES["file read once"]["lab.py"])
    for k in (2, 7):
        write("k.txt", str(k))
        assert lab(start=spawn) == (3 * k, {"s": 2, "total": 1})


def test_variable_is_dependency_and_its_value_is_not_stored(lab, write, monkeypatch, cli):
    write("lab.py", build_node_source("len(os.getenv('SECRET', ''))"))
    assert lab()[0] == 0
    monkeypatch.setenv("SECRET", "hunter2")
    why = cli("why", "g.yaml", "--corpus=m.csv", "--plugin=lab.py", "--plugin=sums.py").out
    assert "s: the environment variable SECRET has changed" in why
    assert lab()[0] == 21
    monkeypatch.setenv("UNREAD", "1")
    assert lab() == (21, {})
    assert cli("gc").code == 0 and lab() == (21, {})
    assert not any(b"hunter2" in p.read_bytes() for p in Path().rglob("*.*") if p.is_file())


@pytest.mark.parametrize(
    "body", ["len(list(Path('data').glob('*')))", "(1 + Path('data/new').exists())"]
)
def test_new_file_recomputes_result(lab, write, body):
    write("lab.py", build_node_source(body))
    write("data/old", "")
    assert lab()[0] == 3
    write("data/new", "")
    assert lab()[0] == 6


def test_edit_to_sidecar_file_recomputes_only_its_item(lab, write):
    write("m.csv", "id,x\na,a.num\nb,b.num\nc,c.num\n")
    write("lab.py", HEADER + "@node\ndef f(x: Path) -> int: return int(open(f'{x}.more').read())")
    for name in "abc":
        write(f"{name}.num", "")
        write(f"{name}.num.more", "1")
    assert lab()[0] == 3
    write("a.num.more", "5")
    assert lab() == (7, {"s": 1, "total": 1})


def test_copied_project_does_not_reuse_results_of_original_data(lab, write, monkeypatch, tmp_path):
    write("lab.py", build_node_source("int(Path(__file__).with_name('k.txt').read_text())"))
    write("k.txt", "2")
    assert lab(f"--cache={tmp_path / 'cache'}")[0] == 6
    shutil.copytree(tmp_path, "copy", ignore=shutil.ignore_patterns("copy", "cache", "out"))
    write("copy/k.txt", "7")
    monkeypatch.chdir("copy")
    assert lab(f"--cache={tmp_path / 'cache'}")[0] == 21


def test_returned_file_is_dependency(lab, write):
    body = "(p := Path(f'{x}.made').absolute()).write_text(str(x)); return p"
    write("lab.py", f"{HEADER}@node\ndef f(x: int) -> Path: {body}")
    total = "def total(values: Many[Path]) -> int: return sum(int(p.read_text()) for p in values)"
    write("sums.py", f"{HEADER}@node\n{total}")
    assert lab()[0] == 3 and lab() == (3, {})
    write("1.made", "50")
    assert lab() == (3, {"s": 1, "total": 1})
    Path("2.made").unlink()
    assert lab() == (3, {"s": 1, "total": 1})


def test_log_and_scratch_files_of_node_recompute_nothing(lab, write):
    above = """
import tempfile
def work():
    with tempfile.TemporaryDirectory() as folder:
        subprocess.run(f"echo 2 > {folder}/t", shell=True)
        k = int(open(f"{folder}/t").read())
    Path("count").write_text(Path("count").read_text() + "x")
    return k"""
    write("lab.py", build_node_source("work()", above))
    write("count", "")
    assert lab()[0] == 6 and lab() == (6, {})


def test_order_of_mapping_parameter_is_part_of_key(lab, write):
    write("lab.py", build_node_source("[*k.values()][0]", "", ", *, k: dict[str, int]"))
    assert lab("--set=s.with.k={a: 2, b: 7}")[0] == 6
    assert lab("--set=s.with.k={b: 7, a: 2}")[0] == 21


def test_reinstalled_transitive_library_recomputes_result(lab, write, spawn, tmp_path):
    def install(name, code, needs=""):
        write(f"site-packages/{name}/__init__.py", code)
        write(f"site-packages/{name}-1.dist-info/METADATA", f"Name: {name}\nVersion: 1\n{needs}")
        write(f"site-packages/{name}-1.dist-info/RECORD", f"{name}/__init__.py,sha256={code},")

    def fresh(*words):
        path = {"PYTHONPATH": str(tmp_path / "site-packages"), "PYTHONDONTWRITEBYTECODE": "1"}
        return spawn(*words, env=os.environ | path)

    write("lab.py", build_node_source("top.k", "import top"))
    install("top", "from base import k", "Requires-Dist: base>=1\n")
    for k in (2, 7):
        install("base", f"k = {k}")
        assert lab(start=fresh)[0] == 3 * k


def test_edited_helper_on_sys_path_is_reloaded_in_same_process(lab, write, monkeypatch, tmp_path):
    monkeypatch.syspath_prepend(tmp_path / "lib")
    write("lab.py", build_node_source("k", "from far_helper import k"))
    for k in (2, 7):
        write("lib/far_helper.py", "from far_base import k")
        write("lib/far_base.py", f"k = {k}")
        assert lab()[0] == 3 * k


@pytest.mark.parametrize("body", ["__import__('helper').k", "int(p.read_text()[4:])"])
def test_edit_during_run_stores_no_stale_result(lab, write, start, spawn, body):
    above = "import time\ndef wait():\n    open('started', 'w')\n"
    above += "    while 'hold' in os.popen('ls').read(): time.sleep(0.02)\n    return 1"
    write(
        "lab.py", build_node_source(f"wait() * {body}", above, ", *, p: Path = Path('helper.py')")
    )
    write("helper.py", "k = 2")
    write("hold", "")
    run = start(
        "run", "g.yaml", "--corpus=m.csv", "--plugin=lab.py", "--plugin=sums.py", "-o", "out"
    )
    while not Path("started").exists() and run.poll() is None:
        time.sleep(0.02)
    write("helper.py", "k = 7")
    Path("hold").unlink()
    assert "changed during the run" in run.communicate(timeout=120)[1]
    write("helper.py", "k = 2")
    assert lab(start=spawn)[0] == 6


def test_only_accessed_column_is_dependency(lab, write):
    write("lab.py", build_node_source("1"))
    body = "def total(values: Many[int]) -> int: return sum(map(int, values.column('w')))"
    write("sums.py", f"{HEADER}@node\n{body}")
    write("m.csv", "id,split,x,w\na,train,1,5\nb,test,2,5\n")
    assert lab()[0] == 10
    write("m.csv", "id,split,speaker,x,w,remark\na,train,p,1,5,\nb,test,q,2,5,blurry\n")
    assert lab() == (10, {})
    write("m.csv", "id,split,x,w\na,train,1,5\nb,test,2,6\n")
    assert lab() == (11, {"total": 1})


def test_edit_to_one_node_keeps_results_of_other_nodes_in_package(lab, write):
    write("site-packages/pack-1.dist-info/METADATA", "Name: pack\nVersion: 1\n")
    write("site-packages/pack-1.dist-info/entry_points.txt", "[avflow]\npack = pack\n")
    write("site-packages/pack/__init__.py", "from .one import f\nfrom .two import g")
    write("site-packages/pack/one.py", build_node_source("2"))
    write("lab.py", "")
    for k in (3, 4):
        write("site-packages/pack/two.py", build_node_source(str(k)).replace("def f", "def g"))
        assert bool(lab("--set=s.map=pack.f")[1]) == (k == 3)
        assert lab("--set=s.map=pack.g")[0] == 3 * k


def test_notes_are_restored_from_cache(lab, write, cli):
    write("lab.py", build_node_source("(x == 2 and note('no face was found') or 1)"))
    for _ in range(2):
        process = cli(
            "run", "g.yaml", "--corpus=m.csv", "--plugin=lab.py", "--plugin=sums.py", "-o", "o"
        )
        assert process.err.count("b: no face was found") == 1
        assert "no face was found" in Path("o/report.html").read_text("utf-8")
    assert "Computed nothing" in process.err


def test_cached_run_succeeds_with_read_only_cache(lab, write, monkeypatch):
    write("lab.py", build_node_source("2"))
    lab()
    Path("m.csv").touch()
    usual = Path.open

    def refusing(path, mode="r", *more, **options):
        if ".avflow-cache" in path.parts and mode[0] != "r":
            raise PermissionError(13, "Permission denied")
        return usual(path, mode, *more, **options)

    monkeypatch.setattr(Path, "open", refusing)
    assert lab() == (6, {})


def test_memoized_reads_stay_dependencies_after_module_is_assumed_stateful(lab, write):
    # The last item reuses the file that an item past the limit has memoized.
    keys = [*range(MAX_STATE_CHANGE_COUNT + 2), MAX_STATE_CHANGE_COUNT + 1]
    write("m.csv", "id,x\n" + "".join(f"{i:03},{1000 * i + key}\n" for i, key in enumerate(keys)))
    loader = "load = functools.cache(lambda key: int(open(f'data/{key}').read()))"
    write("lab.py", build_node_source("0 + load(x % 1000)", loader))
    for key in keys:
        write(f"data/{key}", "0")
    assert lab()[0] == 0
    write(f"data/{keys[-1]}", "1")
    assert lab() == (2, {"s": 2, "total": 1})
