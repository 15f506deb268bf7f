"""`separate` and `transcribe` on an audio-only conversation of held-out speakers."""

from pathlib import Path

import numpy as np
import pytest

import avflow
from avflow.inference import session
from avflow.media.mixing import write_float_wav
from avflow_plugins import metrics

SAMPLE_RATE = 16000
TURN_SECONDS = 4
TURN_SPEAKERS = [0, 1, 2, 0, 1]
TURN_WORDS_PLUGIN = """
from avflow import Audio, Speakers, Table, node

@node
def turn_words(audio: Audio, speech: Audio, speakers: Speakers) -> Table:
    return Table([
        {"text": "word", "start": turn.start, "end": turn.end, "person": number}
        for number, speaker in enumerate(speakers.people, start=1)
        for turn in speaker.turns
    ])
"""


@pytest.fixture
def sources(shared):
    """Three speakers' samples (3, time), who take the turns `TURN_SPEAKERS`."""
    paths = sorted((shared / "data/talkers/test").iterdir())
    paths = [path for path in paths if avflow.open_audio(path).duration > 2 * TURN_SECONDS][:3]
    turns = np.zeros((3, len(TURN_SPEAKERS), TURN_SECONDS * SAMPLE_RATE))
    for index, speaker in enumerate(TURN_SPEAKERS):
        start = index // 3 * TURN_SECONDS
        samples = avflow.open_audio(paths[speaker], start, start + TURN_SECONDS).samples
        turns[speaker, index] = 0.04 * samples / samples.std()
    return turns.reshape(3, -1)


def test_separate_gives_each_voice_named_track_across_chunks(sources, cli, monkeypatch):
    monkeypatch.setattr(session, "CHUNK_DURATION", 10.0)
    write_float_wav(Path("in.wav"), iter([sources.sum(axis=0)[None]]), SAMPLE_RATE, 1)
    options = ["--speaker-count=3", "--speaker-names=Ann,,Eve"]

    result = cli("separate", "in.wav", "-o", "out", *options, "-j1")

    assert result.code == 0, result.err
    names = ["Ann", "person2", "Eve"]
    tracks = {path.stem: avflow.open_audio(path) for path in Path("out/in").glob("*.wav")}
    assert set(tracks) == {*names, "rest"}
    for name, source in zip(names, sources, strict=True):
        assert metrics.si_sdr(tracks[name], avflow.Audio(source, SAMPLE_RATE)) > 10
    total = sum(track.samples for track in tracks.values())
    np.testing.assert_allclose(total, sources.sum(axis=0), atol=1e-4)
    rows = [line.split() for line in Path("out/in/turns.rttm").read_text().splitlines()]
    turns = {((float(row[3]) + float(row[4]) / 2) // TURN_SECONDS, row[7]) for row in rows}
    assert turns == {(index, names[speaker]) for index, speaker in enumerate(TURN_SPEAKERS)}


def test_speakers_are_numbered_by_microphone_across_chunks(sources, monkeypatch):
    monkeypatch.setattr(session, "CHUNK_DURATION", 7.0)
    sources = sources[:, : 3 * TURN_SECONDS * SAMPLE_RATE]
    channels = np.array([sources[1], sources[0] + 0.8 * sources[2]])
    write_float_wav(Path("in.wav"), iter([channels + 0.1 * channels[::-1]]), SAMPLE_RATE, 2)

    (result,) = avflow.separate("in.wav", "out", jobs=1)

    turns = {((turn.start + turn.end) / 2 // TURN_SECONDS, turn.label) for turn in result.labels}
    assert turns == {(0, "person2"), (1, "person1"), (2, "person3")}


def test_transcribe_applies_speaker_count_and_names(sources, cli, write):
    samples = sources.sum(axis=0)[None, : 3 * TURN_SECONDS * SAMPLE_RATE]
    write_float_wav(Path("in.wav"), iter([samples]), SAMPLE_RATE, 1)
    swap = ["--plugin", write("lab.py", TURN_WORDS_PLUGIN), "--set=said.map=lab.turn_words"]
    options = ["--speaker-count=2", "--speaker-names=Ann,Bob,Eve"]

    result = cli("transcribe", "in.wav", "-o", "out.srt", *options, *swap, "-j1")

    assert result.code == 0, result.err
    lines = Path("out.srt").read_text().splitlines()
    assert {line.split(":")[0] for line in lines if ": word" in line} == {"Ann", "Bob"}
