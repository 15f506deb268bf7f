"""Tracing leaves the host program alone, and no call can change another's inputs."""

import os
import sys
from pathlib import Path

import pandas as pd
import pytest

import avflow

CORPUS = pd.DataFrame({"id": list("abcd"), "split": "train", "x": [1, 2, 3, 4]})
HEADER = """
import multiprocessing, os, random
from dataclasses import dataclass
from pathlib import Path
import numpy as np
from avflow import Array, Many, node
"""


@pytest.fixture
def run_steps(write):
    """Return a function that runs `steps` of the plugin `source`, and returns the last's values."""

    def run(source, steps, corpus=CORPUS, **options):
        plugin = write("lab.py", HEADER + source)
        graph = {"steps": steps, "outputs": [list(steps)[-1]]}
        result = avflow.run(graph, corpus, plugins=[plugin], **{"jobs": 1} | options).compute()
        run.result = result
        return result[list(steps)[-1]]["value"].tolist()

    return run


def map_step(name, inputs=None, **options):
    return {"map": f"lab.{name}", "in": {"x": "corpus.x"} | (inputs or {}), **options}


HOST_PROGRAM = """
import importlib, os, sys
from pathlib import Path

def get_state():
    functions = (os.stat, os.path.exists, Path.exists, importlib.import_module)
    return [*map(id, functions), type(os.environ), [*map(sys.monitoring.get_tool, range(6))]]

before, hook_events = get_state(), []
sys.addaudithook(lambda event, _: event == "sys.addaudithook" and hook_events.append(event))
from avflow import node, run
print(get_state() == before, hook_events)

@node
def double(x: int) -> int:
    return 2 * x

Path("manifest.csv").write_text("id,x\\na,1\\n")
graph = {"steps": {"y": {"map": double, "in": {"x": "corpus.x"}}}, "outputs": ["y"]}
run(graph, "manifest.csv", jobs=1).compute()
print(get_state() == before)
"""


def test_host_program_is_unpatched_after_import_and_after_run(spawn):
    process = spawn("-c", HOST_PROGRAM, program=[sys.executable])
    assert process.out.splitlines() == ["True []", "True"], process.err


IMPORTING_HOST = """
import sys
sys.path.insert(0, "site-packages")
import avflow, installed_lab
graph = {"steps": {"y": {"map": "installed.scale", "in": {"x": "corpus.x"}}}, "outputs": ["y"]}
print(avflow.run(graph, "manifest.csv", jobs=1).compute()["y"]["value"].tolist())
print(sys.modules["installed_lab"] is installed_lab)
"""


def test_plugin_imported_by_host_program_is_traced_and_keeps_its_identity(write, spawn):
    write("manifest.csv", "id,x\na,3\n")
    write("site-packages/installed-1.dist-info/METADATA", "Name: installed\nVersion: 1\n")
    entry_points = "[avflow]\ninstalled = installed_lab\n"
    write("site-packages/installed-1.dist-info/entry_points.txt", entry_points)
    source = "FACTOR = int(open('factor').read())\n@node\ndef scale(x: int): return x * FACTOR"
    write("site-packages/installed_lab.py", HEADER + source)
    for factor in (2, 7):
        write("factor", str(factor))
        process = spawn("-c", IMPORTING_HOST, program=[sys.executable])
        assert process.out == f"[{3 * factor}]\nTrue\n", process.err


MUTATORS = """
@node
def summarize(x: Many[int]) -> dict:
    return {"total": np.array([sum(x)]), "values": list(x)}

@node
def mutate_array(x: int, summary: dict) -> int:
    summary["total"] += x
    return int(summary["total"][0])

@node
def mutate_list(x: int, summary: dict) -> int:
    summary["values"].append(x)
    return sum(summary["values"])

@node
def mutate_parameter(x: int, *, values: list[int]) -> int:
    values.append(x)
    return sum(values)

@node
@dataclass
class mutate_model:
    total: int
    @classmethod
    def fit(cls, x: Many[int]):
        return cls(sum(x))
    def __call__(self, x: int) -> int:
        self.total += x
        return self.total
"""


@pytest.mark.parametrize(
    "step",
    [
        map_step("mutate_array", {"summary": "summary"}),
        map_step("mutate_list", {"summary": "summary"}),
        map_step("mutate_parameter", **{"with": {"values": [10]}}),
        map_step("mutate_model"),
    ],
    ids=lambda step: step["map"],
)
def test_mutation_of_shared_argument_reaches_no_other_item(run_steps, step):
    summary = {"reduce": "lab.summarize", "split": "train", "in": {"x": "corpus.x"}}
    assert run_steps(MUTATORS, {"summary": summary, "y": step}) == [11, 12, 13, 14]


def test_random_batched_node_is_independent_of_batch_size(run_steps):
    source = "@node(batched=True)\ndef draw(x: list[int]) -> list[float]:\n"
    source += "    return [random.random() for _ in x]"
    expected = run_steps(source, {"y": map_step("draw", batch=1)}, cache="single")
    assert run_steps(source, {"y": map_step("draw", batch=4)}, cache="batched") == expected


@pytest.mark.parametrize("change", ["os.link(path, f'link-{x}')", "os.utime(path)"])
def test_metadata_change_during_call_fails_nothing_and_recomputes_nothing(run_steps, write, change):
    source = f"""
FACTOR = int(Path("factor").read_text())

@node
def scale(x: int, file: Path, *, offset: Path) -> int:
    value = FACTOR * x + int(file.read_text()) + int(offset.read_text()) + int(open("extra").read())
    for path in ("factor", "extra", file, offset):
        {change.replace("{x}", "{x}-{Path(path).name}")}
    return value
"""
    for name in ("factor", "extra", "input.txt", "offset"):
        write(name, "2")
    corpus = CORPUS.assign(file=str(Path("input.txt").absolute()))
    steps = {"y": map_step("scale", {"file": "corpus.file"}, **{"with": {"offset": "offset"}})}
    assert run_steps(source, steps, corpus) == [8, 10, 12, 14]
    run_steps(source, steps, corpus)
    assert run_steps.result.computed.total() == 0


def test_path_parameter_covers_files_that_extend_its_name(run_steps, write):
    # Like a native library, the program derives the second name where no hook can see it.
    source = "@node\ndef read(x: int, *, model: Path) -> int:\n"
    source += "    return int(os.popen('sh read_weights').read())"
    write("read_weights", "cat net.onnx.data")
    write("net.onnx", "")
    steps = {"y": map_step("read", **{"with": {"model": "net.onnx"}})}
    for number in (2, 7):
        write("net.onnx.data", str(number))
        assert run_steps(source, steps) == [number] * 4


@pytest.mark.parametrize("start_method", ["fork", "forkserver"])
def test_file_read_in_python_subprocess_is_dependency(write, spawn, start_method):
    source = f"""
TABLES = Path(__file__).parent / "tables"

def read_table(x):
    return int((TABLES / str(x)).read_text())

@node
def read(x: int) -> int:
    with multiprocessing.get_context("{start_method}").Pool(1) as pool:
        return pool.apply(read_table, [x])
"""
    write("lab.py", HEADER + source)
    write("manifest.csv", "id,x\na,1\n")
    write("graph.yaml", "avflow: 1\nsteps: {y: {map: lab.read, in: {x: corpus.x}}}\noutputs: [y]")
    for number in (2, 7):
        write("tables/1", str(number))
        spawn("run", "graph.yaml", "--corpus=manifest.csv", "--plugin=lab.py", "-o", "out", "-j1")
        assert pd.read_csv("out/y.csv")["value"].tolist() == [number]


def test_variable_that_differs_on_workers_is_reported(write, spawn):
    from distributed import LocalCluster

    write("lab.py", f"{HEADER}@node\ndef scale(x: int): return x * int(os.getenv('LAB_GAIN', 1))")
    write("manifest.csv", "id,x\na,2\n")
    write("graph.yaml", "avflow: 1\nsteps: {y: {map: lab.scale, in: {x: corpus.x}}}\noutputs: [y]")
    arguments = ["run", "graph.yaml", "--corpus=manifest.csv", "--plugin=lab.py", "-o", "out"]
    environment = os.environ | {"LAB_GAIN": "5"}
    addresses = {"dashboard_address": "127.0.0.1:0", "worker_dashboard_address": "127.0.0.1:0"}
    with LocalCluster(
        n_workers=1, processes=False, host="127.0.0.1", protocol="tcp://", **addresses
    ) as cluster:
        process = spawn(*arguments, "--scheduler", cluster.scheduler_address, env=environment)
    assert "LAB_GAIN differs between this machine and the workers" in process.err
    spawn(*arguments, "-j1", env=environment)
    assert pd.read_csv("out/y.csv")["value"].tolist() == [10]


SCRIPT = """
from dataclasses import dataclass
from pathlib import Path
import avflow

VOWELS = {"aa", "ae", "ah", "eh", "ih", "iy", "uw"}

@dataclass
class Rule:
    def applies(self, phone):
        return phone in VOWELS or phone in {"m", "n", "ng"} or phone == Path("extra").read_text()

@avflow.node
def is_sonorant(phone: str) -> bool:
    return Rule().applies(phone)

graph = {"steps": {"y": {"map": is_sonorant, "in": {"phone": "corpus.phone"}}}, "outputs": ["y"]}
print(avflow.run(graph, "manifest.csv", jobs=1).compute().computed.total())
"""


def test_script_node_is_recomputed_only_when_its_code_or_values_change(write, spawn):
    write("manifest.csv", "id,phone\na,aa\nb,t\n")
    write("extra", "l")
    scripts = [SCRIPT, f"# A comment.\n{SCRIPT}", SCRIPT.replace('"uw"', '"t"')]
    computed_counts = []
    for hash_seed, script in enumerate(scripts):
        environment = os.environ | {"PYTHONHASHSEED": str(hash_seed)}
        process = spawn(write("script.py", script), program=[sys.executable], env=environment)
        computed_counts.append(process.out.strip() or process.err)
    assert computed_counts == ["2", "0", "2"]
