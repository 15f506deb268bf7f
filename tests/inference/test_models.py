"""Corrupt, altered and foreign model files are rejected with a message."""

import json
import pickle
import shutil
import zipfile
from pathlib import Path

import pytest

import avflow

SMALL_MODEL_PATH = Path(__file__).with_name("format1") / "small.model"


@pytest.fixture
def recognize(cli, demo):
    clip_path = demo.with_name("synthetic21.mkv")
    return lambda model_path: cli("recognize", clip_path, "--model", model_path, "-j1")


def write_altered_model(alter):
    """Write a copy of the small model, after `alter(header, members)` has changed it."""
    with zipfile.ZipFile(SMALL_MODEL_PATH) as original:
        members = {name: original.read(name) for name in original.namelist()}
    header = json.loads(members["model.json"])
    alter(header, members)
    members["model.json"] = json.dumps(header)
    with zipfile.ZipFile("x.model", "w") as altered:
        for name, content in members.items():
            altered.writestr(name, content)
    return "x.model"


def add_step_with_external_path(header, _members):
    table_path = Path("external.txt").absolute()
    table_path.write_text("S sil")
    changes = {"node": "visemes.from_phones", "with": {"table": str(table_path)}}
    header["steps"].append(header["steps"][0] | changes)


def replace_value_by_unregistered_type(_header, members):
    members["values/0"] = b'{"object":["os.system","x"]}'


def truncate_value(_header, members):
    members["values/0"] = members["values/0"][:-9]


@pytest.mark.parametrize(
    ("alter", "message"),
    [
        (lambda header, _: header.update(format=3), "made by a newer avflow"),
        (lambda header, _: header["steps"][0].update(node="mylab.dct"), "needs the plugin 'mylab'"),
        (lambda header, _: header.pop("results"), "corrupt"),
        (lambda header, _: header.pop("seed"), "corrupt"),
        (lambda _, members: members.pop("values/0"), "corrupt"),
        (replace_value_by_unregistered_type, "no plugin 'os'"),
        (truncate_value, "corrupt"),
        (add_step_with_external_path, "names a file outside itself"),
    ],
)
def test_altered_model_is_rejected(recognize, alter, message):
    result = recognize(write_altered_model(alter))
    assert result.code == 2
    assert message in result.err


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "not an avflow model"),
        (pickle.dumps([1]), "not an avflow model"),
        (SMALL_MODEL_PATH.read_bytes()[:-99], "corrupt"),
    ],
    ids=["empty", "pickle", "truncated"],
)
def test_foreign_or_corrupt_file_is_rejected(recognize, content, message):
    Path("x.model").write_bytes(content)
    result = recognize("x.model")
    assert result.code == 2
    assert message in result.err


def test_model_over_size_limit_is_rejected_before_unpacking(recognize):
    with zipfile.ZipFile("x.model", "w") as archive:
        archive.writestr("model.json", "{}")
        archive.writestr("values/0", "x")
        archive.filelist[1].file_size = 3_000_000_000
    assert "more than the limit" in recognize("x.model").err


def test_fit_does_not_overwrite_other_file(cli, demo, write):
    notes_path = write("notes.txt", "user data")
    assert cli("fit", "visemes", "--corpus", demo, "-o", notes_path).code == 2
    assert notes_path.read_text() == "user data"


def test_built_in_model_is_found_by_name_unless_local_file_exists(cli):
    assert cli("check", "score_enhancer", "--set", "separator=lip_guided.model").code == 0
    assert cli("check", "score_enhancer", "--set", "separator=other/lip_guided.model").code == 2
    assert "separator" in avflow.load_model("lip_guided.model").fitted
    shutil.copy(SMALL_MODEL_PATH, "lip_guided.model")
    assert "separator" not in avflow.load_model("lip_guided.model").fitted
