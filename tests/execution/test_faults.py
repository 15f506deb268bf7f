"""After a fault, finished work is kept, the other items finish, and the next run resumes."""

import json
import os
import resource
import shlex
import signal
import sys
import time
from pathlib import Path

import pytest

from avflow.execution.progress import CALL_FORMAT, INITIAL_CONTENT, ProgressBuffer

TIMEOUT_SECONDS = 120
# The toy's faults affect the value 20, which is scaled by 2.
FAULTY_TERM = 40
STUCK_PLUGIN = """
    import ctypes, os, pathlib, subprocess, avflow

    @avflow.node
    def get_stuck(value: int) -> int:
        if value == 20:
            program = subprocess.Popen(["sleep", "600"])
            pathlib.Path("hanging").write_text(f"{os.getpid()} {program.pid}")
            ctypes.PyDLL(None).sleep(600)  # C code that holds the GIL.
        return value
"""
CLI_WITH_SHORT_SLOW_THRESHOLD = """
import avflow.cli, avflow.execution.supervisor
avflow.execution.supervisor.MIN_SLOW_SECONDS = 0.5
avflow.cli.main()
"""


def wait_until(condition):
    deadline = time.monotonic() + TIMEOUT_SECONDS
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def wait_until_hanging(toy):
    """Return the two process IDs that the hanging node wrote, of which the first is its own."""
    marker = toy.directory / "hanging"
    wait_until(lambda: marker.exists() and marker.read_text())
    return [int(pid) for pid in marker.read_text().split()]


def is_running(pid):
    try:
        status = Path(f"/proc/{pid}/stat").read_text()
    except OSError:
        return False
    return status.rpartition(")")[2].split()[0] != "Z"


class DaskCluster:
    """A scheduler and workers on loopback, each in a process of its own."""

    def __init__(self, start, directory):
        self._start = start
        self._scheduler_file = directory / "scheduler.json"
        self.scheduler = self._launch("scheduler", "--port=0")

    def start_workers(self, count, **popen_options):
        """Return avflow's `--scheduler` option, once the workers have joined."""
        from distributed import Client

        for _ in range(count):
            self._launch("worker", "--nthreads=1", "--no-nanny", **popen_options)
        with Client(scheduler_file=self._scheduler_file, timeout=TIMEOUT_SECONDS) as client:
            client.wait_for_workers(count, timeout=TIMEOUT_SECONDS)
            return f"--scheduler={client.scheduler.address}"

    def _launch(self, role, *arguments, **popen_options):
        program = [sys.executable, "-m", "dask", role, f"--scheduler-file={self._scheduler_file}"]
        program += ["--host=127.0.0.1", "--dashboard-address=127.0.0.1:0", "--no-dashboard"]
        return self._start(*arguments, program=program, stdout=None, stderr=None, **popen_options)


@pytest.mark.parametrize(
    ("fault", "options", "message"),
    [
        ("raise", ["-j2"], "value must not be 20"),
        ("crash", ["-j2"], "its process died twice"),
        ("hang", ["--set=scaled.timeout=1", "-j1"], "time limit of 1 s"),
    ],
)
def test_faulty_node_fails_only_its_item(toy, cli, fault, options, message):
    toy.inject_fault(fault)
    run = cli(*toy.run, *options)
    assert run.code == 3, run.err
    assert "failed: 20: scaled: " in run.err
    assert message in run.err
    assert "Traceback" not in run.err
    assert toy.result() == toy.total - FAULTY_TERM

    (failure,) = json.loads(Path("out/run.json").read_text())["failures"]
    reproduction = cli(*shlex.split(failure["command"])[1:], *options[-1:])
    assert reproduction.code == 1
    assert message in reproduction.err

    toy.clear_fault(fault)
    toy.calls()
    assert cli(*toy.run, "-j1").code == 0
    assert toy.calls()["scale"] == 1
    assert toy.result() == toy.total


def test_reduce_stops_when_too_many_items_fail(toy, cli):
    for name in ("01", "02", "03"):
        (toy.directory / "corpus" / f"{name}.num").write_text("not a number")
    run = cli(*toy.run, "-j1")
    assert run.code == 1
    assert "3 of its 40 utterances failed" in run.err
    assert not Path("out/total.json").exists()


def test_item_is_retried_after_external_kill(toy, start):
    toy.inject_fault("hang")
    run = start(*toy.run)
    child_pid, _ = wait_until_hanging(toy)
    os.kill(child_pid, signal.SIGKILL)
    toy.clear_fault("hang")
    assert run.wait(TIMEOUT_SECONDS) == 0
    assert toy.result() == toy.total


# Ctrl-C loses the item that each of two processes is on, and a kill its batch of two.
@pytest.mark.parametrize(
    ("signal_number", "exit_code", "max_lost_count"),
    [(signal.SIGINT, 130, 2), (signal.SIGKILL, -9, 4)],
)
def test_interrupted_run_resumes(toy, start, cli, signal_number, exit_code, max_lost_count):
    toy.inject_fault("hang")
    # A shell's background jobs ignore Ctrl-C, and the child would inherit that.
    run = start(*toy.run, "-j2", preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL))
    wait_until_hanging(toy)
    run.send_signal(signal_number)
    # The output ends only when the children have exited too.
    _, error_output = run.communicate(timeout=TIMEOUT_SECONDS)
    assert "Traceback" not in error_output
    assert run.returncode == exit_code

    toy.clear_fault("hang")
    assert cli(*toy.run, "-j1").code == 0
    assert 1 <= toy.calls()["scale"] - toy.count <= max_lost_count
    assert toy.result() == toy.total


def test_full_disk_is_reported_and_finished_work_is_kept(toy, spawn, cli):
    def limit_file_size():
        resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, 20_000))

    options = ["--set=scaled.map=maths.padded", "--set=outputs=[scaled]", "-j1"]
    run = spawn(*toy.run, *options, preexec_fn=limit_file_size)
    assert run.code == 1
    assert "free some space" in run.err
    assert "Traceback" not in run.err

    toy.calls()
    assert cli(*toy.run, *options).code == 0
    assert toy.calls()["read"] < toy.count
    assert Path("out/scaled.csv").read_text().count("39" * 2000) == 1


def test_cache_that_cannot_be_created_is_named(toy, cli):
    run = cli(*toy.run, "--cache=toy.yaml/cache")
    assert run.code == 1
    assert f"cannot write to the cache {toy.directory / 'toy.yaml/cache'}: Not a dir" in run.err


@pytest.mark.parametrize(
    "corrupt",
    [lambda data: data[:-5], lambda data: b"7" + data[1:], lambda data: b""],
    ids=["truncated", "modified", "empty"],
)
def test_corrupt_cache_files_are_recomputed(toy, cli, corrupt):
    cli(*toy.run, "-j1")
    for path in Path(".avflow-cache").rglob("*.*"):
        if path.is_file():
            path.write_bytes(corrupt(path.read_bytes()))
    assert cli(*toy.run, "-j1").code == 0
    assert toy.result() == toy.total


def test_concurrent_runs_share_a_cache(toy, start, cli):
    toy.inject_fault("hang")
    runs = [start(*toy.run, "-o", name) for name in ("a", "b")]
    wait_until_hanging(toy)
    toy.clear_fault("hang")
    assert [run.wait(TIMEOUT_SECONDS) for run in runs] == [0, 0]
    assert [int(Path(name, "total.json").read_text()) for name in "ab"] == [toy.total] * 2
    toy.calls()
    cli(*toy.run, "-j1")
    assert toy.calls() == {}


def test_cluster_matches_one_process_and_reports_lost_members(toy, start, cli):
    cluster = DaskCluster(start, toy.directory)
    scheduler_option = cluster.start_workers(2)
    random_run = [*toy.run, "--set=scaled.map=sums.draw", "--set=outputs=[scaled, total]"]
    assert cli(*random_run, scheduler_option, "-o", "cluster", "--cache=first").code == 0
    assert cli(*random_run, "-j1", "-o", "local", "--cache=second").code == 0
    for name in ("scaled.csv", "total.json"):
        assert Path("cluster", name).read_bytes() == Path("local", name).read_bytes()

    # A killed worker's batches run on the other one.
    toy.inject_fault("hang")
    run = start(*toy.run, scheduler_option)
    _, worker_pid = wait_until_hanging(toy)
    os.kill(worker_pid, signal.SIGKILL)
    toy.clear_fault("hang")
    assert run.wait(TIMEOUT_SECONDS) == 0
    assert toy.result() == toy.total

    # A killed scheduler ends the run.
    (toy.directory / "hanging").unlink()
    toy.inject_fault("hang")
    run = start(*toy.run, scheduler_option, "--cache=third")
    wait_until_hanging(toy)
    cluster.scheduler.kill()
    _, error_output = run.communicate(timeout=TIMEOUT_SECONDS)
    assert run.returncode == 1
    assert "scheduler was lost" in error_output
    assert "Traceback" not in error_output


def test_worker_with_missing_or_different_plugin_is_rejected(toy, start, spawn, write):
    def install_plugins(site, results_by_plugin):
        for name, result in results_by_plugin.items():
            write(
                f"{site}/{name}.py", f"import avflow\n@avflow.node\ndef f(value): return {result}"
            )
        entry_points = "".join(f"{name} = {name}\n" for name in results_by_plugin)
        write(f"{site}/lab-1.dist-info/METADATA", "Name: lab\nVersion: 1\n")
        write(f"{site}/lab-1.dist-info/entry_points.txt", f"[avflow]\n{entry_points}")
        return os.environ | {"PYTHONPATH": str(toy.directory / site)}

    driver_environment = install_plugins("driver", {"lab": 2, "only": 1})
    worker_environment = install_plugins("worker", {"lab": 3})
    scheduler_option = DaskCluster(start, toy.directory).start_workers(1, env=worker_environment)
    for node, message in (("lab.f", "differs from the driver's"), ("only.f", "not installed")):
        run = spawn(*toy.run, scheduler_option, f"--set=scaled.map={node}", env=driver_environment)
        assert run.code == 2, run.err
        assert message in run.err
        assert toy.calls() == {}


@pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")
@pytest.mark.parametrize("cause", ["timeout", "kill"])
def test_no_process_outlives_timeout_or_killed_run(toy, start, write, cause):
    options = ["--plugin", write("lab.py", STUCK_PLUGIN), "--set=scaled.map=lab.get_stuck"]
    if cause == "timeout":
        options.append("--set=scaled.timeout=1")
    run = start(*toy.run, *options)
    pids = wait_until_hanging(toy)
    if cause == "kill":
        run.kill()
    wait_until(lambda: not any(map(is_running, pids)))


def test_progress_is_absent_until_completely_written():
    memory = bytearray(INITIAL_CONTENT)
    ProgressBuffer(memory).set_call(7, 1, 2, time.perf_counter() - 50)
    progress = ProgressBuffer(memory).get_call()
    assert progress[:3] == (7, 1, 2)
    assert progress.elapsed_seconds >= 50
    for byte_count in range(CALL_FORMAT.size):
        partial_memory = memory[:byte_count] + INITIAL_CONTENT[byte_count:]
        assert ProgressBuffer(partial_memory).get_call() is None


def test_slow_item_is_reported_and_blocks_no_other(toy, start):
    toy.inject_fault("hang")
    run = start(*toy.run, program=[sys.executable, "-c", CLI_WITH_SHORT_SLOW_THRESHOLD])
    assert "20: scaled: still running" in run.stderr.readline()
    wait_until(lambda: (toy.directory / "calls.log").read_text().count("scale") == toy.count)
    toy.clear_fault("hang")
    assert run.wait(TIMEOUT_SECONDS) == 0
    assert toy.result() == toy.total


def test_gc_keeps_results_of_interrupted_select(toy, start, cli):
    settings = [
        "--set=sweep.k=[2, 3]",
        "--set=scaled.with.factor=$k",
        "--set=steps.best={select: scaled, over: [k], split: train, best: max}",
        "--set=outputs=[best]",
    ]
    toy.inject_fault("hang")
    run = start(*toy.run, *settings)
    wait_until_hanging(toy)
    run.terminate()
    assert run.wait(TIMEOUT_SECONDS) == 130
    plan_before = cli("plan", "toy.yaml", *toy.options, *settings).out
    cli("gc")
    assert cli("plan", "toy.yaml", *toy.options, *settings).out == plan_before
