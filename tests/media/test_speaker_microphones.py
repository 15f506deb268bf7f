"""`separate` and `transcribe` on files with several tracks or microphones."""

from pathlib import Path

import av
import numpy as np
import pyloudnorm
import pytest

import avflow
from avflow import Audio, Labels, Segment, Speaker, Speakers
from avflow.demo.examples import create_example
from avflow.inference import microphones, session
from avflow.inference.command_steps import CommandStep
from avflow.inference.sources import AudioSource, FileChannel
from avflow.inference.speaker_tracks import merge_microphones
from avflow.inference.speakers import SpeakerAssignment, assign_speakers, merge_words
from avflow.media.audio_encoder import create_audio_frame
from avflow.plugin.registry import Registry
from avflow.types.chunks import Chunk

SAMPLE_RATE = 16000
FIRST, SECOND = (create_example(seed)["audio"].samples for seed in (0, 1))
TURN_DURATION = len(FIRST) / SAMPLE_RATE
# Two speakers, who take one turn each.
SPEAKERS = np.array([[FIRST, 0 * FIRST], [0 * SECOND, SECOND]]).reshape(2, -1)
IDENTITY_PLUGIN = """
from avflow import Features, node

@node(stage="bleed_filter")
def identity(microphones: Features) -> Features:
    return microphones
"""
LOUD_SECONDS_PLUGIN = """
from avflow import Audio, Speakers, Table, node

@node
def loud_seconds(audio: Audio, speech: Audio, speakers: Speakers) -> Table:
    starts = [start for start in range(5) if audio.slice(start, start + 1).samples.std() > 0.004]
    return Table([{"text": str(s), "start": s, "end": s + 1, "person": None} for s in starts])
"""


def write_tracks(name, tracks):
    """Write a mono track for each `Audio` in `tracks`."""
    with av.open(name, "w") as container:
        streams = [container.add_stream("pcm_f32le", rate=t.rate, layout="mono") for t in tracks]
        for stream, track in zip(streams, tracks, strict=True):
            frame = create_audio_frame(track.samples[None], "mono", track.rate)
            frame.pts = 0
            container.mux([*stream.encode(frame), *stream.encode(None)])
    return name


def compute_snr_db(estimate, reference):
    return 10 * np.log10(np.square(reference).sum() / np.square(estimate - reference).sum())


def test_channels_become_named_tracks_without_bleed(cli, write_media, read_samples, monkeypatch):
    monkeypatch.setattr(session, "CHUNK_DURATION", 3.0)
    monkeypatch.setattr(microphones, "BLEED_BLOCK_DURATION", 3.0)
    channels = SPEAKERS + 0.25 * np.roll(SPEAKERS[::-1], 50, axis=1)
    write_media("in.wav", channels, SAMPLE_RATE, "pcm_s16le")

    result = cli("separate", "in.wav", "-o", "out", "--speaker-names=Ann Lee,,Eve", "-j1")

    assert result.code == 0, result.err
    assert "no one is named Eve" in result.err
    stems = ["Ann Lee", "person2", "rest"]
    assert sorted(path.stem for path in Path("out/in").glob("*.wav")) == stems
    tracks = [read_samples(f"out/in/{stem}.wav", SAMPLE_RATE) for stem in stems]
    for track, speaker in zip(tracks, SPEAKERS, strict=False):
        assert compute_snr_db(track.sum(axis=0), speaker) > 20
    np.testing.assert_allclose(sum(tracks), read_samples("in.wav", SAMPLE_RATE), atol=1e-4)
    rows = [line.split() for line in Path("out/in/turns.rttm").read_text().splitlines()]
    turns = {(row[7], float(row[3]) // TURN_DURATION) for row in rows}
    assert turns == {("Ann_Lee", 0), ("person2", 1)}


def test_tracks_of_different_rates_and_lengths_add_up_to_their_mix(cli, read_samples):
    noise = np.random.default_rng(0).normal(0, 0.4, SPEAKERS.shape[1])
    inputs = [Audio(noise, SAMPLE_RATE), Audio(FIRST, SAMPLE_RATE), Audio(SPEAKERS[1], SAMPLE_RATE)]
    inputs[2] = inputs[2].resample(32000)
    write_tracks("in.mka", inputs)

    result = cli("separate", "in.mka", "-o", "out", "-j1")

    assert "using the speech of track 2 and track 3" in result.err
    tracks = [read_samples(path, 32000)[0] for path in sorted(Path("out/in").glob("*.wav"))]
    assert len(tracks) == 3
    for track, speaker in zip(tracks, SPEAKERS, strict=False):
        assert compute_snr_db(track[::2], speaker) > 15
    assert np.abs(tracks[2]).max() > 1
    assert compute_snr_db(sum(tracks)[::2], SPEAKERS.sum(axis=0) + noise) > 30


def test_track_with_little_speech_and_much_noise_is_used(cli):
    noise = np.random.default_rng(0).normal(0, 0.2, len(FIRST))
    inputs = [FIRST, np.concatenate([noise, SECOND])]
    write_tracks("in.mka", [Audio(samples, SAMPLE_RATE) for samples in inputs])

    result = cli("separate", "in.mka", "-o", "out", "-j1")

    assert "using the speech of track 1 and track 2" in result.err
    turn = avflow.open_audio("out/in/person2.wav", TURN_DURATION)
    assert compute_snr_db(turn.samples, SECOND) > 10


def test_track_option_uses_only_that_track(cli, read_samples):
    write_tracks("in.mka", [Audio(speaker, SAMPLE_RATE) for speaker in SPEAKERS])

    assert cli("separate", "in.mka", "-o", "out", "--track=2", "-j1").code == 0
    missing_track = cli("separate", "in.mka", "-o", "other", "--track=3", "-j1")

    total = sum(read_samples(path, SAMPLE_RATE) for path in Path("out/in").glob("*.wav"))
    np.testing.assert_allclose(total[0], SPEAKERS[1], atol=1e-4)
    assert missing_track.code == 1
    assert "no audio track 3; it has 1, 2" in missing_track.err


def test_level_speakers_equalizes_loudness_of_tracks(write_media, read_samples):
    write_media("in.wav", SPEAKERS * [[1], [10 ** (-22 / 20)]], SAMPLE_RATE, "pcm_s16le")

    avflow.separate("in.wav", "out", level_speakers=True, jobs=1)

    meter = pyloudnorm.Meter(SAMPLE_RATE)
    first, second, rest = (
        read_samples(f"out/in/{stem}.wav", SAMPLE_RATE) for stem in ("person1", "person2", "rest")
    )
    expected_lufs = meter.integrated_loudness(SPEAKERS[0])
    assert meter.integrated_loudness(first.T) == pytest.approx(expected_lufs, abs=1)
    assert meter.integrated_loudness(second.T) == pytest.approx(expected_lufs, abs=1)
    assert rest.std() < 0.1 * second.std()


def test_bleed_step_is_replaceable(write, write_media, read_samples):
    channels = SPEAKERS + 0.25 * SPEAKERS[::-1]
    write_media("in.wav", channels, SAMPLE_RATE, "pcm_s16le")
    plugins = [write("lab.py", IDENTITY_PLUGIN)]

    avflow.separate("in.wav", "out", set={"bleed.map": "lab.identity"}, plugins=plugins, jobs=1)

    assert compute_snr_db(read_samples("out/in/person1.wav", SAMPLE_RATE)[0], channels[0]) > 18


@pytest.mark.parametrize(
    ("options", "expected"),
    [([], ["<v Ann>Ann: 0 1", "<v Person 2>Person 2: 3 4"]), (["--track=2"], ["0 1 3 4"])],
)
def test_transcribe_attributes_each_track_to_one_speaker(cli, write, options, expected):
    speakers = np.zeros((2, 5 * SAMPLE_RATE))
    speakers[0, : 2 * SAMPLE_RATE] = FIRST[6000:38000]
    speakers[1, 3 * SAMPLE_RATE :] = SECOND[6000:38000]
    write_tracks("in.mka", [Audio(row, SAMPLE_RATE) for row in speakers + 0.25 * speakers[::-1]])
    swap = ["--plugin", write("lab.py", LOUD_SECONDS_PLUGIN), "--set=said.map=lab.loud_seconds"]

    result = cli(
        "transcribe", "in.mka", "-o", "out.vtt", "--speaker-names=Ann", *swap, *options, "-j1"
    )

    assert result.code == 0, result.err
    cues = Path("out.vtt").read_text().split("\n\n")[1:]
    assert " ".join(cue.split("\n")[1] for cue in cues) == " ".join(expected)


@pytest.mark.parametrize(
    ("face_count", "expected"), [(3, [2, 2, 1, 1, 1, 1, 3, 1]), (0, [3, 3, 1, 1, 1, 1, 2, 1])]
)
def test_merge_words_keeps_only_speakers_without_own_microphone_as_secondary(face_count, expected):
    def build_words(persons, start):
        return [
            {"start": start + index, "person": person, "face_count": face_count}
            for index, person in enumerate(persons)
        ]

    words = merge_words([build_words([1, 1, 1, 2, 3, None], 10), build_words([2, 2], 0)])

    assert [word["person"] for word in words] == expected


def test_speaker_count_below_one_is_rejected(cli, clip):
    result = cli("separate", clip, "-o", "out", "--speaker-count=0")

    assert result.code == 2
    assert "speaker_count must be at least 1, got 0" in result.err


@pytest.mark.parametrize("names", ["Ann,ann", "rest", "Person2", "../Ann", "a\x00b", "x" * 300])
def test_invalid_speaker_names_are_rejected_before_any_output(cli, clip, names):
    result = cli("separate", clip, "-o", "out", f"--speaker-names={names}")

    assert result.code == 2
    assert "speaker name" in result.err
    assert not Path("out").exists()


@pytest.mark.parametrize(
    ("fractions", "expected"),
    [
        ([{1: 0.9}, {0: 0.9}], [(1, []), (0, [])]),
        ([{0: 0.6, 1: 0.4}, {0: 0.9}], [(1, []), (0, [])]),
        ([{0: 0.5}, {0: 0.9}], [(2, []), (0, [])]),
        ([{0: 0.7, 1: 0.3}, {}], [(0, [1]), (2, [])]),
    ],
    ids=["swapped", "diarization error", "unseen speaker", "shared microphone"],
)
def test_each_microphone_is_assigned_a_different_speaker(fractions, expected):
    assert assign_speakers(fractions, 2) == [SpeakerAssignment(*item) for item in expected]


def test_shared_microphone_is_divided_although_chunk_contexts_differ(write_media):
    speakers = SPEAKERS * [[1], [0.6]]
    path = Path(write_media("in.wav", [speakers.sum(axis=0)], SAMPLE_RATE, "pcm_f32le"))
    source = AudioSource(path, model_input=FileChannel(path, 0))
    people = [
        Speaker(Audio(samples, SAMPLE_RATE), Labels([Segment("speech", 3, 5)]))
        for samples in speakers
    ]
    speech = Audio(speakers.sum(axis=0)[SAMPLE_RATE // 4 :], SAMPLE_RATE)

    tracks = merge_microphones(
        [source],
        [lambda: iter([(Chunk(0, 0.5, np.inf, np.inf), Speakers(people))])],
        [lambda: iter([(Chunk(0.25, 0.5, np.inf, np.inf), speech)])],
        CommandStep.from_settings("microphone_turns", (), Registry()),
    )

    for track, samples in zip(tracks, speakers, strict=True):
        ((chunk, audio),) = track.estimates[source]()
        expected = samples[round(chunk.start * SAMPLE_RATE) :]
        np.testing.assert_allclose(audio.samples, expected, atol=1e-6)
