"""An S3 server on loopback, and workers that see none of the driver's files."""

import json
import os
import signal
import subprocess
import sys
import threading
import time
from collections import Counter
from pathlib import Path

import numpy as np
import pytest

from avflow import UsageError
from avflow.cache.interception import ignore_reads
from avflow.corpus.load import load_corpus
from avflow.execution import worker_pool
from avflow.storage.locations import parse_location
from avflow.storage.remote import RemoteStorage

SECRET = "a-secret-of-this-test"
HIDE_DIRECTORY_SCRIPT = 'mount -t tmpfs none "$1" && cd / && shift && exec "$@"'
PLUGIN = """
import os, time
from pathlib import Path
from avflow import node
from lab_helper import parse

@node
def read(file: Path, *, offset: Path, delay_seconds: float = 0) -> int:
    time.sleep(delay_seconds)
    return parse(file) + parse(offset)
"""
ARRAY_PLUGIN = """
from pathlib import Path
import numpy as np
from avflow import node

@node
def read(file: Path) -> np.ndarray:
    return np.array([int(file.read_text())])
"""


class S3Server:
    """A moto server that records its requests, and can be restarted on the same port."""

    def __init__(self):
        from moto.server import DomainDispatcherApplication, create_backend_app

        self.requests, self.port = [], 0
        self._moto = DomainDispatcherApplication(create_backend_app)
        self.start()

    def _serve(self, environ, respond):
        self.requests.append((environ["REQUEST_METHOD"], environ["PATH_INFO"]))
        with ignore_reads():  # A thread's reads would count for a node in this process.
            return self._moto(environ, respond)

    def start(self):
        from werkzeug.serving import make_server

        self._server = make_server("127.0.0.1", self.port, self._serve, threaded=True)
        self.port = self._server.port
        threading.Thread(target=self._server.serve_forever, daemon=True).start()

    def stop(self):
        self._server.shutdown()
        self._server.server_close()


@pytest.fixture
def s3(toy, tmp_path, monkeypatch):
    pytest.importorskip("moto", reason="it needs the 'test-all' extra")
    import s3fs

    store = S3Server()
    variables = {
        "ACCESS_KEY_ID": "test",
        "SECRET_ACCESS_KEY": SECRET,
        "EC2_METADATA_DISABLED": "true",
    }
    variables |= {"ENDPOINT_URL": f"http://127.0.0.1:{store.port}", "MAX_ATTEMPTS": "1"}
    for name, value in variables.items():
        monkeypatch.setenv(f"AWS_{name}", value)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "user"))
    s3fs.S3FileSystem.clear_instance_cache()
    store.files = s3fs.S3FileSystem(use_listings_cache=False)
    store.bucket = f"b{os.urandom(4).hex()}"
    store.files.mkdir(store.bucket)
    store.files.put("corpus", f"{store.bucket}/corpus", recursive=True)
    url = f"s3://{store.bucket}"
    store.options = [f"--corpus={url}/corpus", f"--cache={url}/cache", "-o", f"{url}/out"]
    store.total = lambda: int(store.files.cat(f"{store.bucket}/out/total.json"))
    yield store
    store.stop()


def test_remote_run_is_cached_and_rerun_needs_few_requests(s3, toy, cli):
    result = cli(*toy.run, *s3.options, "-j1")
    assert result.code == 0, result.err
    assert s3.total() == toy.total
    assert not Path("s3:").exists()
    assert not Path("out").exists()
    s3.requests.clear()
    assert "Computed nothing" in cli(*toy.run, *s3.options, "-j1").err
    assert len(s3.requests) < 30
    assert not any(path.endswith(".num") for _, path in s3.requests)
    assert not any(path.endswith("total.json") for _, path in s3.requests)
    s3.files.pipe(f"{s3.bucket}/corpus/07.num", b"8")
    toy.calls()
    assert cli(*toy.run, *s3.options, "-j1").code == 0
    assert toy.calls()["read"] == 1
    assert s3.total() == toy.total + 2
    assert not any(
        SECRET.encode() in data for data in s3.files.cat(s3.files.find(s3.bucket)).values()
    )
    assert cli("gc", s3.options[1]).code == 0
    assert "Computed nothing" in cli(*toy.run, *s3.options, "-j1").err

    s3.files.pipe(f"{s3.bucket}/out/total.json", b"mine")
    rejected = cli(*toy.run, *s3.options, "-j1")
    assert rejected.code == 2
    assert s3.files.cat(f"{s3.bucket}/out/total.json") == b"mine"


def test_commands_in_one_store_directory_keep_each_others_files(s3, toy, cli, demo, halving):
    url, clip = f"s3://{s3.bucket}/out", demo.with_name("synthetic00.mkv")
    fit = ["fit", "g.yaml", "--plugin=half.py", "--corpus", demo, "-o", f"{url}/half.model"]
    assert cli(*fit).code == 0
    assert cli("export", demo, "--format=kaldi", "-o", url).code == 0
    assert halving(clip, "-o", url).out.strip() == f"{url}/{clip.name}"
    before = s3.files.cat(s3.files.find(url))
    assert cli(*toy.run, "-j1", "-o", url, "--set=outputs=[scaled]").code == 0
    assert cli(*toy.run, "-j1", "-o", url).code == 0
    assert s3.files.cat(list(before)) == before
    assert not s3.files.exists(f"{url}/scaled.csv")
    assert (cli(*fit).code, halving(clip, "-o", url).code) == (0, 0)


def test_remote_corpus_files_are_inputs(s3, cli, demo):
    url = f"s3://{s3.bucket}/kaldi"
    assert cli("export", demo, "--format=kaldi", "-o", url).code == 0
    result = cli("export", url, "--format=kaldi", "-o", url, "--overwrite")
    assert result.code == 2
    assert f"{url}/train/text: this is an input" in result.err


def test_results_copied_to_a_store_stay_replaceable(s3, toy, cli):
    cli(*toy.run, "-j1")
    s3.files.put("out", f"{s3.bucket}/out", recursive=True)
    result = cli(*toy.run, "-j1", *s3.options[2:], "--set=scaled.with.factor=4")
    assert result.code == 0, result.err
    assert s3.total() == 2 * toy.total


def test_interrupted_upload_can_run_again(s3, toy, cli, monkeypatch):
    command, put = [*toy.run, "-j1", *s3.options[2:]], RemoteStorage.put

    def put_all_but_record(store, path, name):
        if name == "run.json":
            raise KeyboardInterrupt
        put(store, path, name)

    cli(*command)
    with monkeypatch.context() as patch:
        patch.setattr(RemoteStorage, "put", put_all_but_record)
        assert cli(*command, "--set=scaled.with.factor=4").code == 130
    assert cli(*command, "--set=scaled.with.factor=6").code == 0
    assert s3.total() == 3 * toy.total


def test_workers_upload_only_changed_results(s3, toy, cli, write, monkeypatch):
    uploaded_names, put = [], RemoteStorage.put

    def record_put(store, path, name):
        uploaded_names.append(name)
        put(store, path, name)

    monkeypatch.setattr(RemoteStorage, "put", record_put)
    monkeypatch.setattr(worker_pool, "MAX_DRIVER_BYTES", 0)
    write("arrays.py", ARRAY_PLUGIN)
    settings = ["--set=steps.array={map: arrays.read, in: {file: corpus.file}}"]
    command = [*toy.run, *s3.options[2:], "--plugin=arrays.py", *settings, "--set=outputs=[array]"]
    assert cli(*command, "-j1").code == 0
    write("corpus/07.num", "8")
    s3.requests.clear()
    uploaded_names.clear()

    result = cli(*command, "-j2")

    assert result.code == 0, result.err
    assert sorted(uploaded_names) == ["report.html", "run.json"]
    result_requests = [request for request in s3.requests if request[1].endswith(".npz")]
    assert result_requests == [("PUT", f"/{s3.bucket}/out/array/07.npz")]
    with s3.files.open(f"{s3.bucket}/out/array/07.npz") as file:
        assert np.load(file)["value"].tolist() == [8]


def test_archived_object_fails_only_its_item(s3, toy, cli):
    s3.files.pipe(f"{s3.bucket}/corpus/07.num", b"7", StorageClass="GLACIER")
    result = cli(*toy.run, *s3.options, "-j1")
    assert result.code == 3, result.err
    assert "failed: 07: number: " in result.err
    assert s3.total() == toy.total - 14


def test_archived_transcript_is_reported_and_corpus_loads(s3):
    for name, storage_class in (("a", "GLACIER"), ("b", "STANDARD")):
        s3.files.pipe(f"{s3.bucket}/talks/{name}.wav", name.encode())
        s3.files.pipe(f"{s3.bucket}/talks/{name}.txt", b"hello", StorageClass=storage_class)
    corpus = load_corpus(f"s3://{s3.bucket}/talks")
    assert corpus.ids == ["a", "b"]
    assert [note for note in corpus.notes if "a.txt counts as empty" in note]


def test_archived_cache_packs_are_recomputed(s3, toy, cli):
    cli(*toy.run, *s3.options, "-j1")
    for path in s3.files.glob(f"{s3.bucket}/cache/**/*.pack"):
        s3.files.pipe(path, s3.files.cat(path), StorageClass="GLACIER")
    result = cli(*toy.run, *s3.options, "-j1")
    assert result.code == 0, result.err
    assert s3.total() == toy.total


def test_remote_recordings_give_same_results_as_local(s3, cli, demo, write):
    s3.files.put(str(demo.parent), f"{s3.bucket}/demo", recursive=True)
    step = "{map: metrics.si_sdr, in: {estimate: noisy, reference: corpus.audio}}"
    noisy = "{map: mix.white_noise, in: {audio: corpus.audio}, with: {snr_db: 3}}"
    transcript = "{map: words.transcript, in: {words: corpus.alignment}}"
    graph = f"avflow: 1\nsteps: {{noisy: {noisy}, score: {step}, transcript: {transcript}}}\n"
    graph += "outputs: [score, transcript]"
    for name, corpus in (("remote", f"s3://{s3.bucket}/demo"), ("local", demo)):
        result = cli("run", write("g.yaml", graph), "--corpus", corpus, "-o", name, "-j1")
        assert result.code == 0, result.err
    for table in ("score.csv", "transcript.csv"):
        assert Path("remote", table).read_bytes() == Path("local", table).read_bytes()


def test_isolated_workers_survive_kill_and_store_restart(s3, toy, cli, start, write, tmp_path):
    isolation_command = [
        "unshare",
        "--mount",
        "--map-root-user",
        "sh",
        "-c",
        HIDE_DIRECTORY_SCRIPT,
        "sh",
        str(tmp_path),
    ]
    if (
        sys.platform != "linux"
        or subprocess.run([*isolation_command, "true"], capture_output=True).returncode
    ):
        pytest.skip("hiding a directory from a worker needs mount namespaces")
    from distributed import Client

    dask = [sys.executable, "-m", "dask"]
    loopback = ["--host=127.0.0.1", "--dashboard-address=127.0.0.1:0", "--no-dashboard"]
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    start("scheduler", "--port=0", "--scheduler-file=s.json", *loopback, program=dask, **quiet)
    with Client(scheduler_file="s.json", timeout=120) as client:
        address = client.scheduler.address
        options = ["worker", address, "--nthreads=1", "--no-nanny", *loopback]
        environment = os.environ | {"TMPDIR": str(tmp_path)}
        workers = [
            start(*options, program=isolation_command + dask, env=environment, **quiet)
            for _ in range(2)
        ]
        client.wait_for_workers(2, timeout=120)
    write("lab_helper.py", "def parse(path): return int(path.read_text())")
    settings = [
        "number.map=lab.read",
        "number.with.offset=offset.txt",
        "number.with.delay_seconds=0.15",
    ]
    settings += ["total.in.values=number"]
    arguments = [
        *toy.run,
        "--plugin",
        write("lab.py", PLUGIN),
        *(f"--set={setting}" for setting in settings),
    ]
    write("offset.txt", "100")

    rejected = cli(*arguments, s3.options[0], f"--scheduler={address}")
    assert rejected.code == 2
    assert "cannot see the cache" in rejected.err
    run = start(*arguments, *s3.options, f"--scheduler={address}")

    def wait_for_packs(count):
        while (
            sum(method == "PUT" and path.endswith(".pack") for method, path in s3.requests) < count
        ):
            assert run.poll() is None, run.stderr.read()
            time.sleep(0.02)

    wait_for_packs(8)
    workers[0].send_signal(signal.SIGKILL)
    wait_for_packs(14)
    s3.stop()
    time.sleep(2)
    s3.start()
    assert run.wait(180) == 0, run.stderr.read()
    assert s3.total() == toy.total // 2 + 4000
    fetched = Counter(
        path for method, path in s3.requests if method == "GET" and path.endswith(".num")
    )
    assert len(fetched) == 40
    assert fetched.total() < 46
    assert "Computed nothing" in cli(*arguments, *s3.options, "-j1").err
    assert json.loads(s3.files.cat(f"{s3.bucket}/out/run.json"))["complete"]


@pytest.mark.parametrize("url", ["s3://key:secret@bucket/x", "https://127.0.0.1/x?token=secret"])
def test_url_with_credentials_is_rejected_without_echo(url):
    with pytest.raises(UsageError, match="no credentials") as error:
        parse_location(url)
    assert "secret" not in str(error.value)
