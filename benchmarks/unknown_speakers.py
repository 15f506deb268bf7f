"""The recognizer-guided enhancers on the test footage, whose speakers they were not fitted on.

A cell is the mean wide-band PESQ / SI-SDR in dB. For clean speech, it is the mean PESQ / the
largest change of level in any clip, in dB. Models in the work directory are reused.
"""

import warnings
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

import avflow
from avflow import Audio, Model
from avflow_plugins import enhance, lips, metrics, mix

from .harness import AVFLOW, Harness, Rows
from .quality import FOOTAGE_CONDITIONS, add_interference

# Each column's graph, training corpus and overrides.
MODELS = {
    "VSep": ("vsep", "grid", []),
    "Twin-HMM": ("twin_hmm", "grid", []),
    "Fragments and lips": ("av_fragments", "grid", []),
    "VSep, pooled": ("vsep", "footage", ["--set=by=null", "--set=transcriber=openai/whisper-base"]),
}
COLUMNS = ("Test", "Unprocessed", "Log-MMSE", *MODELS)
WHITE_NOISE_SNRS_DB = (0, 10)


def load_or_fit_model(harness: Harness, graph: str, corpus: str, options: list[str]) -> Model:
    path = harness.work_directory / f"{graph}_{corpus}.model"
    if not path.exists():
        manifest = harness.data_directory / corpus / "manifest.csv"
        harness.run(*AVFLOW, "fit", graph, "--corpus", manifest, "-o", path, *options)
    return avflow.load_model(path)


def create_mixtures(harness: Harness, speech: Audio, seed: int) -> dict[str, Audio]:
    mixtures = {}
    for label, additions in FOOTAGE_CONDITIONS.items():
        samples = add_interference(harness, speech, additions, seed)
        mixtures[label] = Audio(samples, speech.rate, speech.start)
    for snr_db in WHITE_NOISE_SNRS_DB:
        rng = np.random.default_rng(seed)
        mixtures[f"White noise, {snr_db} dB"] = mix.white_noise(speech, snr_db=snr_db, rng=rng)
    return mixtures


def bind_video(model: Model, stages: dict[str, Any]) -> Callable[[Audio], Audio]:
    """Return `model` as a function of the audio. Visemes are decoded once, since they ignore it."""
    if "atoms" in model.fitted:
        stages = stages | {"decoder": model.apply("recognize", stages=stages)}
    return partial(model.apply, "enhance", stages=stages)


def score_estimates(estimates: list[Audio], speech: Audio) -> list[tuple]:
    """Return each estimate's PESQ, SI-SDR and change of level. Equal estimates are scored once."""
    scores = {}
    for estimate in estimates:
        key = estimate.samples.tobytes()
        if key not in scores:
            level_db = 20 * np.log10(estimate.samples.std() / speech.samples.std())
            scores[key] = metrics.pesq(estimate, speech), metrics.si_sdr(estimate, speech), level_db
    return [scores[estimate.samples.tobytes()] for estimate in estimates]


def score_clip(harness: Harness, models: list[Model], path: Path, seed: int) -> dict[str, list]:
    """Return each condition's `score_estimates` for the systems of `COLUMNS`."""
    speech = avflow.open_audio(path).resample(16000)
    stages = {"lip_tracker": lips.track(avflow.open_video(path))}
    systems = [enhance.unprocessed, enhance.log_mmse]
    systems += [bind_video(model, stages) for model in models]
    return {
        label: score_estimates([system(mixture) for system in systems], speech)
        for label, mixture in create_mixtures(harness, speech, seed).items()
    }


def format_rows(clip_scores: list[dict[str, list]]) -> Rows:
    for label in clip_scores[0]:
        pesq, si_sdr, level_db = np.transpose([scores[label] for scores in clip_scores])
        second_scores = np.abs(level_db).max(axis=1) if label == "Clean" else si_sdr.mean(axis=1)
        pairs = zip(pesq.mean(axis=1), second_scores, strict=True)
        yield label, *(f"{first:.2f} / {second:.1f}" for first, second in pairs)


def measure_unknown_speakers(harness: Harness) -> Rows:
    models = [load_or_fit_model(harness, *arguments) for arguments in MODELS.values()]
    paths = sorted((harness.data_directory / "footage" / "test").iterdir())
    with warnings.catch_warnings(action="ignore"):
        clip_scores = [score_clip(harness, models, path, seed) for seed, path in enumerate(paths)]
    return format_rows(clip_scores)


MEASUREMENTS = (measure_unknown_speakers,)
