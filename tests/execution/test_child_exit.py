"""A worker process reuses memory, and releases its operating system resources at the end."""

import platform
from pathlib import Path

import pytest

import avflow

PLUGIN = """
    import multiprocessing, pathlib, avflow
    LOCKS = []
    @avflow.node
    def lock(n: int) -> int:
        LOCKS.append(multiprocessing.get_context("spawn").RLock())
        pathlib.Path("name.txt").write_text(LOCKS[-1]._semlock.name.lstrip("/"))
        return n
"""
ALLOCATING_PLUGIN = """
    import resource, avflow
    @avflow.node
    def count_page_faults(n: int) -> int:
        start_count = resource.getrusage(resource.RUSAGE_SELF).ru_minflt
        for _ in range(n):
            bytearray(1 << 20)
        return resource.getrusage(resource.RUSAGE_SELF).ru_minflt - start_count
"""


def test_node_semaphore_is_unlinked_without_leak_warning(spawn, write):
    write("lab.py", PLUGIN)
    write("m.csv", "id,n\na,1\n")
    write("g.yaml", "avflow: 2\nsteps: {a: {map: lab.lock, in: {n: corpus.n}}}\noutputs: [a]\n")
    process = spawn("run", "g.yaml", "--corpus=m.csv", "-o", "out", "--plugin=lab.py", "-j2")
    assert process.code == 0, process.err
    assert "leaked" not in process.err
    assert not Path("/dev/shm", "sem." + Path("name.txt").read_text()).exists()


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="it tests a setting of glibc")
def test_child_of_dask_worker_reuses_freed_memory(write, monkeypatch):
    monkeypatch.setenv("MALLOC_TRIM_THRESHOLD_", "65536")  # As Dask's nanny does.
    graph = {"avflow": 2, "outputs": ["a"]}
    graph["steps"] = {"a": {"map": "lab.count_page_faults", "in": {"n": "corpus.n"}}}
    flow = avflow.load(graph, plugins=[write("lab.py", ALLOCATING_PLUGIN)], jobs=2)
    result = flow.run(write("m.csv", "id,n\na,100\n")).compute()
    # Without reuse, each of the 100 allocations has 256 faults.
    assert result["a"]["value"][0] < 2000
