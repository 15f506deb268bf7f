"""`avflow migrate` rewrites graphs and models in format 2, and loses nothing."""

import errno
import json
import shutil
import zipfile
from pathlib import Path

import pytest

import avflow

FORMAT1_DIRECTORY = Path(__file__).with_name("format1")
SMALL_MODEL_CONTENT = (FORMAT1_DIRECTORY / "small.model").read_bytes()
GRAPH_TEMPLATE = """\
# Written for avflow: 1, in a café.
params: {avflow: 1}
avflow:   VERSION  # the format

steps:   # unusual   spacing
    words: {map: words.transcript, in: {text: 'corpus.text'}}"""


def read_files():
    return {path: path.read_bytes() for path in Path().iterdir() if path.is_file()}


def read_archive(path):
    with zipfile.ZipFile(path) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


@pytest.fixture
def graph_path(write):
    return write("graph.yaml", GRAPH_TEMPLATE.replace("VERSION", "1"))


@pytest.fixture
def model_path():
    return Path(shutil.copy(FORMAT1_DIRECTORY / "small.model", "small.model"))


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
@pytest.mark.parametrize(
    ("encoding", "bom"),
    [("utf-8", ""), ("utf-8", "\ufeff"), ("utf-16-le", "\ufeff"), ("utf-16-be", "\ufeff")],
)
def test_graph_changes_only_in_its_version(cli, encoding, bom, newline):
    template = bom + GRAPH_TEMPLATE.replace("\n", newline)
    Path("graph.yaml").write_bytes(template.replace("VERSION", "1").encode(encoding))
    assert cli("migrate", "graph.yaml").code == 0
    assert Path("graph.yaml").read_bytes() == template.replace("VERSION", "2").encode(encoding)


def test_migrated_graph_passes_check(cli, graph_path):
    cli("migrate", graph_path)
    assert cli("check", graph_path).code == 0


@pytest.mark.parametrize("model_name", ["small", "release_0_3/recognizer"])
def test_migrated_model_has_format_2_and_same_transcript(cli, demo, model_name):
    shutil.copy(FORMAT1_DIRECTORY / f"{model_name}.model", "x.model")
    assert cli("migrate", "x.model").code == 0
    assert json.loads(read_archive("x.model")["model.json"])["format"] == 2
    (result,) = avflow.recognize(demo.with_name("synthetic21.mkv"), "x.model", jobs=1)
    assert result.text == "see she moon saw"


def test_migrated_model_keeps_embedded_files(cli, model_path):
    with zipfile.ZipFile(model_path, "a") as archive:
        archive.writestr("files/1/table.txt", "S sil")
    assert cli("migrate", model_path).code == 0
    assert read_archive(model_path)["files/1/table.txt"] == b"S sil"


def test_second_migration_changes_nothing(cli, graph_path, model_path):
    cli("migrate", graph_path, model_path)
    files_before = read_files()
    result = cli("migrate", graph_path, model_path)
    assert result.out.count("already in format 2") == 2
    assert read_files() == files_before


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "expected a model, or a graph"),
        (b'{"format": 1, "versions": {"avflow": "0.3.0"}}', "expected a model, or a graph"),
        (b"avflow: 1\nsteps: [", "bad:2: "),
        (b"avflow: 3\n", "must be 1 or 2, got 3"),
        (b"avflow: &version 1\nseed: *version\n", "cannot change the version alone"),
        (b"avflow: 1  # caf\xe9\n", "save the file as UTF-8"),
        (SMALL_MODEL_CONTENT[:-99], "corrupt"),
        (SMALL_MODEL_CONTENT[:4000] + b"\0" * 8 + SMALL_MODEL_CONTENT[4008:], "corrupt"),
    ],
    ids=["empty", "record", "syntax", "newer", "anchor", "cp1252", "truncated", "checksum"],
)
def test_invalid_file_is_reported_and_unchanged(cli, content, message):
    Path("bad").write_bytes(content)
    result = cli("migrate", "bad")
    assert result.code == 2
    assert message in result.err
    assert read_files() == {Path("bad"): content}


def test_failure_does_not_stop_later_files(cli, graph_path):
    assert cli("migrate", "missing.yaml", graph_path).code == 3
    assert graph_path.read_text("utf-8") == GRAPH_TEMPLATE.replace("VERSION", "2")


def test_full_disk_leaves_model_unchanged(cli, model_path, monkeypatch):
    def raise_disk_full(*_arguments):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(zipfile.ZipFile, "writestr", raise_disk_full)
    result = cli("migrate", model_path)
    assert result.code == 1
    assert "small.model: No space left on device" in result.err
    assert read_files() == {model_path: SMALL_MODEL_CONTENT}


def test_read_only_file_is_rejected(cli, model_path):
    model_path.chmod(0o444)
    assert "read-only" in cli("migrate", model_path).err
    assert model_path.read_bytes() == SMALL_MODEL_CONTENT


def test_symbolic_link_and_permissions_are_kept(cli, graph_path):
    graph_path.chmod(0o640)
    Path("link.yaml").symlink_to(graph_path)
    cli("migrate", "link.yaml")
    assert Path("link.yaml").is_symlink()
    assert graph_path.read_text("utf-8") == GRAPH_TEMPLATE.replace("VERSION", "2")
    assert graph_path.stat().st_mode & 0o777 == 0o640
