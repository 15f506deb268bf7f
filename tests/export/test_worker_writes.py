"""Workers read, write and hash the result files, and the driver only names them."""

import sys
import threading
from collections import Counter
from pathlib import Path

import fsspec
import numpy as np
import pytest
from scipy.io import wavfile

import avflow
from avflow.cache.store import Namespace
from avflow.execution import worker_pool
from avflow.execution.schedulers import LocalScheduler
from avflow.storage.file_writers import write_files

PLUGIN = """
from pathlib import Path
import numpy as np
from avflow import Audio, Piece, node

@node
def fill(file: Path, *, length: int, offset: int = 0) -> Audio:
    return Audio(np.full(length, int(file.read_text()) + offset, np.float32), 16000)

@node
def cut(file: Path, *, length: int) -> list[Piece]:
    return [Piece(value=np.full(length, int(file.read_text()), np.float32))]

@node
def unpack(samples: np.ndarray) -> Audio:
    return Audio(samples, 16000)
"""
FILL_GRAPH = """
avflow: 2
params: {length: 10}
steps: {filled: {map: large.fill, in: {file: corpus.file}, with: {length: $length}}}
outputs: [filled]
"""
PREPARE_GRAPH = """
avflow: 2
params: {length: 10}
steps:
  pieces: {cut: large.cut, in: {file: corpus.file}, with: {length: $length}}
  unpacked: {map: large.unpack, in: {samples: "pieces:value"}}
manifest: {audio: unpacked}
"""
# With it, the 40 results exceed `MAX_DRIVER_BYTES`.
LARGE_LENGTH = 120_000
LARGE_VALUE_BYTES = 4 * LARGE_LENGTH
# The report shows the first twelve results, and the type of an output is read from its first.
MAX_REPORT_VALUE_COUNT = 14

_work_counters: list[Counter] = []


def count_opened_files(event, arguments):
    if event == "open" and _work_counters and str(arguments[0]).endswith((".wav", ".mkv")):
        _work_counters[0]["opened_files"] += 1


sys.addaudithook(count_opened_files)


@pytest.fixture
def driver_work(monkeypatch):
    """Counts the media files that this process opens, and the bytes that it reads from a cache."""
    counts, read, lock = Counter(), Namespace.read, threading.Lock()

    def count_read(namespace, name):
        payload = read(namespace, name)
        with lock:
            counts["cache_bytes"] += len(payload)
        return payload

    monkeypatch.setattr(Namespace, "read", count_read)
    _work_counters.append(counts)
    yield counts
    _work_counters.clear()


@pytest.fixture
def load(toy, write):
    write("large.py", PLUGIN)

    def load_flow(graph, **options):
        return avflow.load(
            write("large.yaml", graph), plugins=["large.py"], **{"jobs": 2} | options
        )

    return load_flow


@pytest.fixture
def no_driver_bytes(monkeypatch):
    monkeypatch.setattr(worker_pool, "MAX_DRIVER_BYTES", 0)


def read_first_samples(directory):
    return [wavfile.read(path)[1][0] for path in sorted(Path(directory).glob("*.wav"))]


def test_driver_reads_only_the_reports_results_and_opens_no_result_file(load, toy, driver_work):
    flow = load(FILL_GRAPH).set({"length": LARGE_LENGTH})
    for offset in (0, 1):
        driver_work.clear()
        flow.set({"filled.with.offset": offset}).run("corpus", out="out").compute()
        assert driver_work["opened_files"] == 0
        assert driver_work["cache_bytes"] < (MAX_REPORT_VALUE_COUNT + 1) * LARGE_VALUE_BYTES
        assert read_first_samples("out/filled") == list(range(offset, toy.count + offset))

    Path("out/filled/07.wav").write_bytes(b"mine")
    with pytest.raises(avflow.UsageError, match=r"07\.wav: this file exists"):
        flow.set({"length": LARGE_LENGTH}).run("corpus", out="out").compute()
    assert Path("out/filled/07.wav").read_bytes() == b"mine"


def test_cluster_workers_write_prepared_corpus(load, toy, driver_work, monkeypatch):
    from distributed import Client

    monkeypatch.setattr(worker_pool, "MAX_DRIVER_BYTES", 0)
    monkeypatch.setattr(LocalScheduler, "run_tasks", None)
    rows = []
    for index in range(toy.count):
        wavfile.write(f"corpus/{index:02d}.wav", 16000, np.full(10, index, np.float32))
        rows.append(f"{index:02d},{index:02d}.num,{index:02d}.wav")
    Path("corpus/manifest.csv").write_text("\n".join(["id,file,target", *rows]))
    options = {"host": "127.0.0.1", "protocol": "tcp://", "dashboard_address": "127.0.0.1:0"}
    options["worker_dashboard_address"] = "127.0.0.1:0"
    with Client(n_workers=1, threads_per_worker=1, processes=False, **options) as client:
        flow = load(PREPARE_GRAPH, scheduler=client).set({"length": LARGE_LENGTH})
        driver_work.clear()
        flow.run("corpus/manifest.csv", out="out").compute()

    assert driver_work["opened_files"] == 0
    assert driver_work["cache_bytes"] < LARGE_VALUE_BYTES
    assert read_first_samples("out/audio") == list(range(toy.count))
    assert read_first_samples("out/target") == list(range(toy.count))
    assert "audio/07.wav" in Path("out/manifest.csv").read_text()


@pytest.mark.usefixtures("no_driver_bytes")
def test_driver_recomputes_corrupt_result_and_writes_where_workers_cannot(load, toy, tmp_path):
    result = load(FILL_GRAPH).run("corpus").compute()
    namespace = result.plan.get_namespace(result.plan.instances[0])
    pack = min(Path(".avflow-cache/avflow-results", namespace.directory).glob("*.pack"))
    pack.write_bytes(b"\xff" + pack.read_bytes()[1:])
    # Each process has its own `memory://` store.
    url = f"memory://{tmp_path.name}"

    result.save(url)

    fsspec.filesystem("memory").get(f"{url}/filled", "downloaded", recursive=True)
    assert read_first_samples("downloaded") == list(range(toy.count))


@pytest.mark.usefixtures("no_driver_bytes")
def test_failure_in_a_workers_write_keeps_earlier_results(load):
    load(FILL_GRAPH, jobs=1).run("corpus", out="out").compute()
    before = {path: path.read_bytes() for path in Path("out").rglob("*") if path.is_file()}
    unwritable = "Audio(np.full(length, int(file.read_text()) + offset, np.float32), 16000)"
    invalid_rate = "Audio(np.ones(length, np.float32), 2**40 if file.stem == '20' else 16000)"
    Path("large.py").write_text(PLUGIN.replace(unwritable, invalid_rate))

    with pytest.raises(Exception, match="format requires"):
        load(FILL_GRAPH).run("corpus", out="out").compute()

    assert {path: path.read_bytes() for path in Path("out").rglob("*") if path.is_file()} == before


def test_worker_that_does_not_see_the_staging_directory_creates_nothing():
    def write(add_file, names):
        return (add_file(name).write_bytes(b"") for name in names)

    with pytest.raises(FileNotFoundError):
        list(write_files(write, Path("unshared/files"), ["audio/a.wav"]))
    assert not Path("unshared").exists()


@pytest.mark.usefixtures("no_driver_bytes")
def test_export_reads_recordings_in_workers_and_gives_the_same_files(demo, driver_work, write):
    rows = []
    for index in range(4):
        samples = np.random.default_rng(index).normal(size=16000).astype(np.float32)
        wavfile.write(f"{index}.wav", 8000, samples)
        rows.append(f"{index},{index}.wav,{demo.with_name(f'synthetic{index:02d}.mkv')}")
    manifest = write("manifest.csv", "\n".join(["id,audio,video", *rows]))
    contents, opened_counts = [], []
    for job_count in (2, 1):
        driver_work.clear()
        names = avflow.export_corpus(manifest, "out", "avhubert", jobs=job_count, on_note=print)
        opened_counts.append(driver_work["opened_files"])
        contents.append({name: Path("out", name).read_bytes() for name in names})

    assert "audio/3.wav" in contents[0]
    assert contents[0] == contents[1]
    assert opened_counts[0] == 0 < opened_counts[1]
