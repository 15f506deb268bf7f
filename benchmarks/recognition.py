"""Word recognition on GRID's s1: unseen words, continuous speech, confidences and rejection."""

import csv
import json
import wave
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from rapidfuzz.distance import Levenshtein
from sklearn.metrics import roc_auc_score

import avflow
from avflow.corpus.label_files import read_labels

from .harness import AVFLOW, Harness, Rows

COLUMNS = ("Model", "Input", "Result")
SAMPLE_RATE = 16000
LETTER_INDEX = 3
# Each of their phones occurs in another word.
HELD_OUT_LEXICON = {"b": "B IY", "f": "EH F", "k": "K EY", "t": "T IY", "y": "W AY"}
MODELS = {
    "Audio, words": ("audio_words",),
    "Audio, phones": ("audio_words", "models=hmm.phones"),
    "Audio, phones, bigram": ("audio_words", "models=hmm.phones", "lm=ngram"),
    "Lips, words": ("lipreading",),
    "Multistream, words": ("multistream",),
    "Fragments and lips, words": ("av_fragments",),
}


def fit_model(harness: Harness, manifest: Path, graph: str, *settings: str) -> Path:
    path = harness.reset_directory("model") / "words.model"
    options = ["--corpus", manifest, "--cache", harness.work_directory / "recognition", "-o", path]
    harness.run(*AVFLOW, "fit", graph, *options, *(f"--set={setting}" for setting in settings))
    return path


def recognize_words(harness: Harness, model: Path, files: Sequence[Path]) -> list[list[Any]]:
    """Return the JSON segments of each file's words."""
    output = harness.run(*AVFLOW, "recognize", *files, "--model", model).stdout
    results = [json.loads(line)["segments"] for line in output.splitlines()]
    return [[segment for segment in segments if "confidence" in segment] for segments in results]


def list_labels(segments: list[Any]) -> list[str]:
    return [segment["label"] for segment in segments]


def read_words(row: dict[str, Any]) -> list[str]:
    return read_labels(row["alignment"]).spoken


def format_word_errors(results: list[list[Any]], references: list[list[str]]) -> str:
    error_count = sum(map(Levenshtein.distance, map(list_labels, results), references, strict=True))
    return f"{100 * error_count / sum(map(len, references)):.1f}% word errors"


def write_audio(path: Path, parts: Sequence[avflow.Audio]) -> Path:
    """Write the concatenation of `parts` as a WAV file."""
    samples = np.concatenate([part.resample(SAMPLE_RATE).samples for part in parts])
    with wave.open(str(path), "wb") as file:
        file.setparams((1, 2, SAMPLE_RATE, 0, "NONE", ""))
        file.writeframes((32767 * samples.clip(-1, 1)).astype("<i2").tobytes())
    return path


def measure_unseen_letters(harness: Harness) -> Rows:
    """Train without the clips that have five of the letters, and give only their pronunciations."""
    directory = harness.reset_directory("unseen")
    unseen_rows = [
        row for row in harness.grid_rows if read_words(row)[LETTER_INDEX] in HELD_OUT_LEXICON
    ]
    with (directory / "manifest.csv").open("w", newline="") as file:
        writer = csv.DictWriter(file, list(harness.grid_rows[0]))
        writer.writeheader()
        writer.writerows(row for row in harness.grid_rows if row not in unseen_rows)
    lexicon_path = directory / "lexicon.txt"
    lexicon_path.write_text("".join(f"{word} {text}\n" for word, text in HELD_OUT_LEXICON.items()))

    test_rows = harness.get_grid_rows("test")
    references = [read_words(row) for row in test_rows]
    models = {name: command for name, command in MODELS.items() if name.startswith("Audio")}
    for name, command in (models | {"Lips, phones": ("lipreading", "models=hmm.phones")}).items():
        model = fit_model(harness, directory / "manifest.csv", *command, f"lexicon={lexicon_path}")
        results = recognize_words(harness, model, [row["video"] for row in test_rows])
        yield name, f"All {len(test_rows)} test clips", format_word_errors(results, references)
        for kind in ("an unseen", "a trained"):
            indices = [
                index
                for index, row in enumerate(test_rows)
                if (row in unseen_rows) == (kind == "an unseen")
            ]
            correct_count = sum(
                list_labels(results[index])[LETTER_INDEX:][:1] == [references[index][LETTER_INDEX]]
                for index in indices
            )
            errors = format_word_errors(
                [results[index] for index in indices], [references[index] for index in indices]
            )
            yield name, f"{len(indices)} with {kind} letter", f"{errors}, {correct_count} letters"


def format_confidences(results: list[list[Any]], references: list[list[str]]) -> str:
    """Describe how well the confidences of `results` separate right words from wrong ones."""
    is_right = []
    for segments, reference in zip(results, references, strict=True):
        for opcode in Levenshtein.opcodes(list_labels(segments), reference):
            is_right += [opcode.tag == "equal"] * (opcode.src_end - opcode.src_start)
    confidences = np.array([segment["confidence"] for segments in results for segment in segments])
    if all(is_right):
        return f"confidence {confidences.mean():.2f}"
    return (
        f"confidence {confidences[is_right].mean():.2f} if right and "
        f"{confidences[np.logical_not(is_right)].mean():.2f} if wrong, "
        f"AUC {roc_auc_score(is_right, confidences):.2f}"
    )


def measure_rejection(harness: Harness) -> Rows:
    """Recognize the test clips, alone and concatenated, and speech outside the grammar."""
    directory = harness.reset_directory("rejection")
    test_rows = harness.get_grid_rows("test")
    references = [read_words(row) for row in test_rows]
    clips = [avflow.open_audio(row["video"]) for row in test_rows]
    footage = sorted((harness.data_directory / "footage" / "test").iterdir())

    reversed_files = []
    for row, clip in zip(test_rows, clips, strict=True):
        first, *words, last = [
            clip.slice(start, end) for _, start, end in read_labels(row["alignment"])
        ]
        parts = [first, *reversed(words), last]
        reversed_files.append(write_audio(directory / f"{row['id']}.wav", parts))
    interleaved_parts = list(clips)
    for index, path in reversed(list(enumerate(footage, 1))):
        interleaved_parts.insert(index * len(clips) // len(footage), avflow.open_audio(path))
    long_files = {
        "The test clips in one file": write_audio(directory / "joined.wav", clips),
        "The same, between footage": write_audio(directory / "mixed.wav", interleaved_parts),
    }
    sentence_words = [[word for words in references for word in words]]

    for name, command in MODELS.items():
        model = fit_model(harness, harness.grid_manifest, *command)
        results = recognize_words(harness, model, [row["video"] for row in test_rows])
        errors = format_word_errors(results, references)
        summary = f"{results.count([])} rejected, {errors}"
        yield (
            name,
            f"{len(results)} test clips",
            f"{summary}, {format_confidences(results, references)}",
        )
        other_speech = {"clips of footage": footage}
        if name.startswith("Audio"):
            other_speech["test clips in reversed word order"] = reversed_files
            for description, path in long_files.items():
                results = recognize_words(harness, model, [path])
                yield name, description, format_word_errors(results, sentence_words)
        for description, files in other_speech.items():
            results = recognize_words(harness, model, files)
            confidences = [segment["confidence"] for segments in results for segment in segments]
            summary = f"{results.count([])} rejected"
            if confidences:
                summary += f", {len(confidences)} words of confidence {np.mean(confidences):.2f}"
            yield name, f"{len(files)} {description}", summary


MEASUREMENTS = [measure_rejection, measure_unseen_letters]
