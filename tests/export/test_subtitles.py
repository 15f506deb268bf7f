"""Grouping words into cues, the subtitle formats, and joining the words of chunks."""

import json
import re
from itertools import pairwise
from pathlib import Path

import numpy as np
import pytest
import scipy
from hypothesis import given
from hypothesis import strategies as st

import avflow
from avflow.export.cues import group_cues
from avflow.export.subtitles import Transcript, as_json, as_srt, as_vtt
from avflow.inference.transcribing import count_whisper_threads, join_chunks
from avflow.types.chunks import split_into_chunks

# A word's text, its duration and the pause before it in seconds, and its speaker.
WORD_SPECS = st.tuples(
    st.text("ab.,<", min_size=1, max_size=12),
    st.floats(0, 1.2),
    st.sampled_from([0, 0, 0.1, 0.5, 2]),
    st.sampled_from([1, 1, 1, 2, None]),
)


def build_words(word_specs, start=0.0):
    words = []
    for text, duration, pause, speaker in word_specs:
        end = start + pause + duration
        words.append({"text": text, "start": start + pause, "end": end, "person": speaker})
        start = end
    return words


def build_sentence(text, start=0.0, speaker=None, word_seconds=0.3):
    return build_words([(word, word_seconds, 0, speaker) for word in text.split()], start)


def parse_srt(text):
    """Return each cue's start and end in milliseconds, and its lines."""
    cues = []
    for block in text.split("\n\n")[:-1]:
        _, times, *lines = block.split("\n")
        start, end = (
            ((int(hours) * 60 + int(minutes)) * 60 + int(seconds)) * 1000 + int(milliseconds)
            for hours, minutes, seconds, milliseconds in re.findall(
                r"(\d+):(\d+):(\d+),(\d+)", times
            )
        )
        cues.append((start, end, lines))
    return cues


WORD_LISTS = st.lists(WORD_SPECS, max_size=30).map(build_words)


@given(WORD_LISTS)
def test_cues_contain_every_word_once_with_its_speaker(words):
    has_several_speakers = {1, 2} <= {word["person"] for word in words}
    expected = [(word["text"], word["person"] if has_several_speakers else None) for word in words]
    actual = [(text, cue.person) for cue in group_cues(words) for text in cue.text.split()]
    assert actual == expected


@given(WORD_LISTS, st.integers(12, 60))
def test_srt_cues_satisfy_duration_and_line_limits(words, max_line_length):
    for start, end, lines in parse_srt(as_srt(Transcript(group_cues(words, max_line_length)))):
        assert 800 <= end - start <= 7000
        assert 1 <= len(lines) <= 2
        assert max(map(len, lines)) <= max_line_length


@given(WORD_LISTS)
def test_cue_times_follow_speech(words):
    for cue in group_cues(words):
        assert abs(cue.start - cue.words[0]["start"]) <= 0.3
        assert cue.end >= cue.words[-1]["end"] - 0.3
        assert cue.end <= max(cue.words[-1]["end"] + 0.3, cue.start + 0.81)


@given(WORD_LISTS)
def test_subtitle_text_is_never_markup(words):
    transcript = Transcript(group_cues(words))
    assert "<" not in as_srt(transcript)
    assert "<" not in as_vtt(transcript).replace("<v Person", "")


def test_cues_break_at_sentences_and_clauses():
    expected = [
        "We asked Dr. Smith about the U.K. Harvest Report.",
        "When the rain finally stopped in the middle of October,",
        "the farmers had already lost most of their crop.",
    ]
    assert [cue.text for cue in group_cues(build_sentence(" ".join(expected)))] == expected


def test_lines_break_at_clause():
    (cue,) = group_cues(build_sentence("If it rains tomorrow, we will all stay in the house."))
    assert cue.lines == ["If it rains tomorrow,", "we will all stay in the house."]


def test_short_reply_borrows_time_without_overlapping_adjacent_cues():
    words = build_sentence("Did you see the match?", 0, 1)
    words += build_sentence("Yes.", 1.55, 2)
    words += build_sentence("What did you think of it?", 1.9, 1)
    cues = group_cues(words)
    assert [cue.person for cue in cues] == [1, 2, 1]
    assert all(cue.end <= following.start for cue, following in pairwise(cues))


@pytest.mark.parametrize("other_speaker", [2, None])
def test_simultaneous_speakers_keep_whole_sentences(other_speaker):
    first, second = "I gave you full credit for that.", "Am I going to speak tonight?"
    words = build_sentence(first, 0, 1) + build_sentence(second, 0.4, other_speaker)
    cues = group_cues(sorted(words, key=lambda word: word["start"]))
    assert [(cue.person, cue.text) for cue in cues] == [(1, first), (other_speaker, second)]


def test_chinese_lines_have_no_spaces_and_fit():
    text = "今天我们讨论城市的历史,以及住在这里的人们。"
    (cue,) = group_cues(build_sentence(" ".join(re.findall(r"\w\W?", text))), 16)
    assert cue.lines == ["今天我们讨论城市的历史,", "以及住在这里的人们。"]


def test_word_longer_than_line_is_split_without_loss():
    cues = group_cues(build_sentence("x" * 100, word_seconds=3))
    assert [len(line) for cue in cues for line in cue.lines] == [42, 42, 16]


def test_formats_have_times_speakers_and_untranscribed_speech():
    words = build_sentence("Hi & bye", 1.5, 2) + build_sentence("Yes", 3660, 1, 1.25)
    transcript = Transcript(group_cues(words), [{"start": 5.0, "end": 6.5}])
    assert as_srt(transcript) == (
        "1\n00:00:01,500 --> 00:00:02,400\nPerson 2: Hi & bye\n\n"
        "2\n01:01:00,000 --> 01:01:01,250\nPerson 1: Yes\n\n"
    )
    assert as_vtt(transcript).startswith(
        "WEBVTT\n\n00:00:01.500 --> 00:00:02.400\n<v Person 2>Person 2: Hi &amp; bye\n"
    )
    document = json.loads(as_json(transcript))
    assert document["text"] == "Hi & bye Yes"
    assert document["untranscribed"] == [{"start": 5.0, "end": 6.5}]


def test_transcribe_rejects_line_length_below_minimum(cli, write):
    process = cli("transcribe", write("x.wav", ""), "-o", "x.srt", "--max-line-length", 5)
    assert process.code == 2
    assert "max_line_length must be at least 12, got 5" in process.err


@pytest.mark.parametrize("offset", [-0.2, -0.1, 0, 0.1, 0.2])
def test_join_chunks_keeps_boundary_words_once_despite_time_offset(offset):
    chunks = list(split_into_chunks(0, 240, 120, 4))
    boundary = chunks[1].core_start
    texts = "one two three four five six seven".split()
    tables = [
        avflow.Table(build_sentence(" ".join(texts), boundary - 1.1 - chunk.start + shift))
        for chunk, shift in zip(chunks, (0, offset), strict=True)
    ]
    rows = join_chunks(lambda: zip(chunks, tables, strict=True))
    assert [row["text"] for row in rows] == texts


@pytest.mark.parametrize(
    ("durations", "jobs", "expected"), [([5], 4, 4), ([5, 130], 6, 2), ([5, 5, 5], 2, 1)]
)
def test_whisper_threads_share_jobs_among_chunks(durations, jobs, expected):
    paths = [Path(f"{index}.wav").absolute() for index in range(len(durations))]
    for path, duration in zip(paths, durations, strict=True):
        scipy.io.wavfile.write(path, 8000, np.zeros(8000 * duration, np.int16))
    assert count_whisper_threads(paths, jobs) == expected
