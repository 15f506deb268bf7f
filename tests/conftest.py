import os
import shutil
import subprocess
import sys
import tempfile
from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from textwrap import dedent

from avflow.support.threads import SINGLE_THREAD_ENVIRONMENT

os.environ.update(SINGLE_THREAD_ENVIRONMENT)
# The tests leave nothing in the user's own cache, except the hub's models.
os.environ.setdefault("HF_HOME", str(Path.home() / ".cache" / "huggingface"))
os.environ["XDG_CACHE_HOME"] = str(Path(tempfile.gettempdir(), "avflow-tests-cache"))

import pytest
from hypothesis import HealthCheck, settings

from avflow.cli import run_command

settings.register_profile(
    "quick",
    derandomize=True,
    max_examples=40,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.register_profile(
    "fuzz", settings.get_profile("quick"), derandomize=False, max_examples=5000
)
settings.load_profile("quick")

ROOT = Path(__file__).parents[1]
AVFLOW = [sys.executable, "-m", "avflow"]


@dataclass
class CommandResult:
    """The exit code, standard output and standard error of a command."""

    code: int
    out: str
    err: str


@pytest.fixture(autouse=True)
def isolate_working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("AVFLOW_CACHE", raising=False)


@pytest.fixture(scope="session")
def root():
    return ROOT


@pytest.fixture(scope="session")
def shared():
    directory = ROOT.parent / "shared"
    if not (directory / "data" / "grid").is_dir():
        pytest.skip("the real recordings in ../shared are not here")
    return directory


@pytest.fixture
def ffmpeg():
    if not shutil.which("ffmpeg"):
        pytest.skip("ffmpeg is not installed")
    return lambda *arguments: subprocess.run(
        ["ffmpeg", "-v", "error", *map(str, arguments)], check=True
    )


@pytest.fixture
def cli(capsys):
    """Run a command in this process."""

    def run(*arguments):
        capsys.readouterr()
        code = run_command([str(argument) for argument in arguments])
        return CommandResult(code, *capsys.readouterr())

    return run


@pytest.fixture
def start():
    """Start a command in its own process."""
    processes = []

    def start_process(*arguments, program=AVFLOW, **options):
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        processes.append(subprocess.Popen([*program, *map(str, arguments)], **pipes | options))
        return processes[-1]

    yield start_process
    for process in processes:
        process.kill()
        process.wait()


@pytest.fixture
def spawn(start):
    """Run a command in its own process."""

    def run(*arguments, **options):
        process = start(*arguments, **options)
        out, err = process.communicate(timeout=240)
        return CommandResult(process.returncode, out, err)

    return run


@pytest.fixture
def write(tmp_path):
    """Write dedented text to a file in the test's directory, and return its path."""

    def write_file(name, text):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(dedent(text).lstrip("\n"), "utf-8")
        return path

    return write_file


class Toy:
    """Forty files that hold 0 to 39, and a graph that scales and sums them. Nodes log each call."""

    count = 40
    total = 2 * sum(range(count))

    def __init__(self, directory):
        shutil.copytree(Path(__file__).with_name("toy"), directory, dirs_exist_ok=True)
        self.directory = directory
        (directory / "corpus").mkdir()
        for value in range(self.count):
            (directory / "corpus" / f"{value:02d}.num").write_text(str(value))
        self.plugins = [directory / f"{name}.py" for name in ("source", "maths", "sums")]
        self.options = [f"--plugin={path}" for path in self.plugins] + ["--corpus=corpus"]
        self.run = ["run", "toy.yaml", "-o", "out", *self.options]

    def inject_fault(self, name):
        """Make `maths.scale` "raise", "crash" or "hang" for the value 20."""
        (self.directory / name).touch()

    def clear_fault(self, name):
        (self.directory / name).unlink()

    def edit(self, name, old, new):
        text = (self.directory / name).read_text()
        assert old in text
        (self.directory / name).write_text(text.replace(old, new))

    def calls(self):
        """Return how often each node was called since the last call of this method."""
        log = self.directory / "calls.log"
        counts = Counter(log.read_text().split() if log.exists() else ())
        log.unlink(missing_ok=True)
        return counts

    def result(self):
        return int((self.directory / "out" / "total.json").read_text())


@pytest.fixture
def toy(tmp_path):
    return Toy(tmp_path)


@pytest.fixture(scope="session")
def demo(tmp_path_factory):
    """The manifest of a small synthetic corpus."""
    from avflow.demo.corpus import write_corpus

    # The dev split keeps its default size, because the manual's examples depend on it.
    return write_corpus(tmp_path_factory.mktemp("demo"), train=16, test=3)


@pytest.fixture(scope="session")
def demo_cache(tmp_path_factory):
    return tmp_path_factory.mktemp("cache")


HALVE = """
from avflow import Audio, node

@node(stage="separator", context=1)
def halve(audio: Audio) -> Audio:
    return Audio(audio.samples / 2, audio.rate, audio.start)
"""
HALVING_GRAPH = """
avflow: 1
steps: {quiet: {map: half.halve, in: {audio: corpus.audio}}}
serve: {in: {corpus.audio: audio}, enhance: quiet}
"""


@pytest.fixture
def halving(cli, write, demo):
    """Run `enhance` with a model that halves the audio, so the expected output is exact."""
    plugin_option = f"--plugin={write('half.py', HALVE)}"
    graph_path = write("g.yaml", HALVING_GRAPH)
    fit = cli("fit", graph_path, "--corpus", demo, "-o", "half.model", plugin_option)
    assert fit.code == 0, fit.err
    return lambda *arguments: cli("enhance", *arguments, "--model=half.model", plugin_option, "-j1")
