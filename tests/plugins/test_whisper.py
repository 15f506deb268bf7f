"""Whisper: model conversion, segmentation, overlapped speech, languages and retries."""

import json
import shutil
from importlib.util import find_spec
from itertools import product

import numpy as np
import pytest

import avflow
from avflow import Audio, Labels, Speaker, Speakers
from avflow_plugins import whisper
from avflow_plugins.common.attribution import find_best_labels
from avflow_plugins.whisper import coverage, decoding
from avflow_plugins.whisper.conversion import convert_model
from avflow_plugins.whisper.decoding import Word
from avflow_plugins.whisper.loading import MODEL_FILE_PATTERNS
from avflow_plugins.whisper.segmentation import Utterance

pytestmark = pytest.mark.xdist_group("others")
RATE = 16000
TINY = "openai/whisper-tiny"


@pytest.fixture(scope="module")
def tiny_model():
    if not find_spec("faster_whisper"):
        pytest.skip("it needs the 'whisper' extra")
    try:
        return avflow.Pretrained(TINY).pin_revision()
    except avflow.UsageError:
        pytest.skip(f"{TINY} cannot be fetched")


@pytest.fixture
def load_samples(shared):
    def load(name, start=0, end=30):
        audio = avflow.open_audio(shared / "data" / name)
        return audio.resample(RATE).samples[round(start * RATE) : round(end * RATE)]

    return load


def build_silence(seconds):
    return np.zeros(round(seconds * RATE), np.float32)


def build_utterance(start, end, amplitude=1.0, **fields):
    return Utterance(
        Audio(build_silence(end - start) + amplitude, RATE, start), start, end, **fields
    )


def build_words(text, start, word_seconds=0.5):
    return [
        Word(word, start + index * word_seconds, start + (index + 1) * word_seconds, "en", True)
        for index, word in enumerate(text.split())
    ]


def test_real_conversion_matches_ctranslate2_converter(tiny_model, tmp_path):
    pytest.importorskip("transformers", reason="it needs the 'test-all' extra")
    from ctranslate2.converters import TransformersConverter

    source = tiny_model.path(*MODEL_FILE_PATTERNS)
    expected, actual = tmp_path / "expected", tmp_path / "actual"
    TransformersConverter(str(source)).convert(str(expected), quantization="int8")
    # A fine-tuned model often has only the slow tokenizer's files.
    shutil.copytree(source, "finetuned", ignore=shutil.ignore_patterns("tokenizer.json"))
    actual.mkdir()
    convert_model(tmp_path / "finetuned", actual)
    assert (actual / "model.bin").read_bytes() == (expected / "model.bin").read_bytes()
    for name in ("config.json", "vocabulary.json"):
        expected_content = json.loads((expected / name).read_text())
        if name == "config.json":
            del expected_content["loader"]  # It only names the converter's class.
        assert json.loads((actual / name).read_text()) == expected_content


def test_real_invalid_model_and_language_are_named(tiny_model, load_samples, write):
    audio = Audio(load_samples("footage/dev/p17_1.mp4", 0, 2), RATE)
    directory = write("bert/config.json", '{"model_type": "bert"}').parent
    with pytest.raises(avflow.AvflowError, match="model_type must be 'whisper', got 'bert'"):
        whisper.words(audio, model=avflow.Pretrained(directory), device="cpu")
    with pytest.raises(avflow.AvflowError, match=r"language must be one of .* got 'english'"):
        whisper.words(audio, model=tiny_model, language="english", device="cpu")


@pytest.mark.filterwarnings("ignore:no words were recognized")
def test_real_music_and_silence_give_no_text(tiny_model, load_samples):
    music = load_samples("music/test/vibe_ace.opus", 5, 15)
    for samples in (music, build_silence(1), build_silence(0)):
        assert whisper.text(Audio(samples, RATE), model=tiny_model, device="cpu") == ""
    # The detector's short false alarms are not reported as speech, if denoising removes them.
    inputs = Audio(music, RATE), Audio(build_silence(10), RATE), Speakers([])
    assert not whisper.conversation(*inputs, model=tiny_model, device="cpu").rows


def test_real_word_times_match_grid_alignments(tiny_model, shared, load_samples):
    parts, expected = [], []
    rows = [line.split(",") for line in (shared / "data/grid/manifest.csv").read_text().split()]
    # The second clip is 30 dB quieter, and each follows a long pause.
    for row, gain in zip([row for row in rows if row[2] == "dev"], (1, 0.03, 1), strict=False):
        parts.append(build_silence(6))
        offset = sum(map(len, parts)) / RATE
        parts.append(gain * load_samples(f"grid/{row[3]}"))
        lines = (shared / "data/grid" / row[4]).read_text().splitlines()
        spoken = [line.split() for line in lines if line.split()[2] not in ("sil", "sp")]
        expected.append((offset + int(spoken[0][0]) / 25000, offset + int(spoken[-1][1]) / 25000))
    audio = Audio(np.concatenate(parts), RATE)
    words = whisper.words(audio, model=tiny_model, language="en", device="cpu")
    for start, end in expected:
        sentence = [word for word in words if start - 3 < word.start < end + 3]
        assert (sentence[0].start, sentence[-1].end) == pytest.approx((start, end), abs=0.3)


def test_real_overlapped_speech_is_transcribed_per_track(tiny_model, load_samples):
    visible = load_samples("footage/dev/p17_1.mp4", 0, 4)
    unseen = load_samples("footage/dev/p27_1.mp4", 0, 4)
    unseen = unseen * visible.std() / unseen.std()
    mixture = Audio(visible + unseen, RATE)
    speakers = Speakers([Speaker(Audio(visible, RATE), Labels([]))])
    table = whisper.conversation(mixture, mixture, speakers, model=tiny_model, device="cpu")
    texts = {
        person: " ".join(row["text"] for row in table.rows if row["person"] == person).lower()
        for person in (1, None)
    }
    assert "state representative" in texts[1]
    assert "pleasure" not in texts[1]
    assert "place for pure pleasure" in texts[None]


def test_real_second_language_is_detected_within_one_window(tiny_model, load_samples):
    parts = [load_samples("footage/dev/p17_1.mp4"), build_silence(0.5)]
    boundary = sum(map(len, parts)) / RATE
    parts.append(load_samples("footage/dev/p25_1.mp4", 0, 6))
    audio = Audio(np.concatenate(parts), RATE)
    rows = whisper.conversation(audio, audio, Speakers([]), model=tiny_model, device="cpu").rows
    assert {row["language"] for row in rows if row["end"] < boundary} == {"en"}
    assert {row["language"] for row in rows if row["end"] > boundary} == {"ru"}


@pytest.mark.parametrize(
    ("tokens", "expected"),
    [
        ([" A", " double", "-", "dig", "it", ' "', "rise", '."'], ["A", "double-digit", '"rise."']),
        (
            ["我们", "加入", "W", "TO", "了", "。", "「", "好"],
            ["我们", "加入", "WTO", "了。", "「好"],
        ),
        ([" Qu", "oi", " ?", " 3", ".", "5"], ["Quoi ?", "3.5"]),
    ],
)
def test_merge_tokens_builds_words_by_script(tokens, expected):
    alignment = [
        {"word": text, "start": index, "end": index + 1} for index, text in enumerate(tokens)
    ]
    assert [word.text for word in decoding.merge_tokens(alignment, "en")] == expected


def test_repetition_loop_needs_both_repetition_and_excess_tokens():
    assert decoding.is_repetition_loop([1, 2, 3] * 20, 3)
    assert not decoding.is_repetition_loop([1, 2, 3] * 3, 3)
    assert not decoding.is_repetition_loop(list(range(60)), 3)


def test_skipped_speech_is_decoded_again_or_remains_a_gap():
    truncated, skipped, unintelligible = (build_utterance(start, start + 4) for start in (0, 5, 10))
    first_pass = {0: "one two"}
    retries = {1: "three four five six seven eight", 5: "a b c d e f g h"}

    class MockDecoder:
        def transcribe(self, utterances, is_retry=False):
            texts = retries if is_retry else first_pass
            return {item: build_words(texts.get(item.start, ""), item.start) for item in utterances}

    transcripts = coverage.transcribe_streams(MockDecoder(), [[truncated, skipped, unintelligible]])
    assert [len(words) for words in transcripts.values()] == [8, 8, 0]
    gaps = [gap for item, words in transcripts.items() for gap in coverage.find_gaps(item, words)]
    assert [(gap.start, gap.end) for gap in gaps] == [(10, 14)]


@pytest.mark.parametrize(
    ("weaker_text", "expected_text"),
    [("we agree in that not me", "not me"), ("you and I that not me", "you and I that not me")],
)
def test_remove_leakage_drops_only_duplicated_speech(weaker_text, expected_text):
    stronger = build_utterance(0, 2, speaker=1, is_separated=True)
    weaker = build_utterance(0, 3, 0.5, speaker=2, is_separated=True)
    transcripts = {
        stronger: build_words("we agree on that", 0),
        weaker: build_words(weaker_text, 0),
    }
    texts = {
        utterance.speaker: " ".join(word.text for word in words)
        for utterance, words in coverage.remove_leakage(transcripts).items()
    }
    assert texts == {1: "we agree on that", 2: expected_text}


@pytest.mark.parametrize("seed", range(5))
def test_find_best_labels_matches_exhaustive_search(seed):
    generator = np.random.default_rng(seed)
    scores, penalties = generator.normal(size=(6, 3)), generator.uniform(0, 2, 5)
    expected = max(
        product(range(3), repeat=6),
        key=lambda labels: scores[range(6), labels].sum() - penalties @ (np.diff(labels) != 0),
    )
    assert find_best_labels(scores, penalties) == list(expected)
