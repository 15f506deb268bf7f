"""`separate` on the demo's synthetic conversation."""

from pathlib import Path

import pytest

import avflow
from avflow.demo.corpus import TURN_DURATION, write_conversation

pytestmark = pytest.mark.xdist_group("conversation")


@pytest.fixture(scope="module")
def result(tmp_path_factory):
    directory = tmp_path_factory.mktemp("conversation")
    write_conversation(directory / "talk.mkv")
    (processed,) = avflow.separate(directory / "talk.mkv", directory / "people", jobs=1)
    return processed


def test_turns_alternate_between_speakers(result):
    assert result.labels.spoken == ["person1", "person2"] * 2


@pytest.mark.parametrize(("name", "expected_turns"), [("person1", [0, 2]), ("person2", [1, 3])])
def test_track_contains_only_its_speakers_turns(result, name, expected_turns):
    track = avflow.open_audio(Path(result.output, f"{name}.wav"))
    turns = [track.slice(index * TURN_DURATION, (index + 1) * TURN_DURATION) for index in range(4)]

    active_turns = [index for index, turn in enumerate(turns) if turn.samples.std() > 0.02]

    assert active_turns == expected_turns


def test_track_has_no_noise_before_first_word(result):
    track = avflow.open_audio(Path(result.output, "person1.wav"))

    assert track.slice(0, 0.4).samples.std() < 0.002
