"""Metrics for enhanced audio. A score is None where it is undefined, such as against silence."""

import math
from importlib.util import find_spec
from typing import Literal, TypedDict

import numpy as np
import scipy

from avflow import Array, Audio, node, note

from .intelligibility import SAMPLE_RATE, compute_stoi_and_estoi

# PESQ's C code overruns its buffers on long recordings, so they are scored in chunks.
MAX_PESQ_SECONDS = 20
NARROWBAND_SAMPLE_RATE = 8000
MIN_PESQ = 1.0
MAX_SI_SDR_DB = 100.0
# The length of the distortion filter that BSS Eval allows, in samples.
SDR_FILTER_LENGTH = 512
MAX_DURATION_MISMATCH_SECONDS = 0.1


def _report_blank(metric_name: str, reason: str) -> None:
    note(f"{metric_name} is left blank: {reason}")


def _select_sample_rate(reference: Audio) -> int:
    if reference.rate == NARROWBAND_SAMPLE_RATE:
        return NARROWBAND_SAMPLE_RATE
    return SAMPLE_RATE


def _prepare_samples(estimate: Audio, reference: Audio) -> tuple[Array, Array]:
    """Return the estimate's and the reference's samples: float64, and of equal length.

    They are at 8 kHz if `reference` is, and otherwise at 16 kHz.
    """
    if abs(estimate.duration - reference.duration) > MAX_DURATION_MISMATCH_SECONDS:
        raise ValueError(
            "'estimate' and 'reference' must have the same duration, "
            f"got {estimate.duration:.2f} s and {reference.duration:.2f} s"
        )
    reference = reference.resample(_select_sample_rate(reference))
    estimate = estimate.resample_like(reference)
    if not np.isfinite(estimate.samples).all():
        raise ValueError("'estimate' must be finite, got NaN or infinity")
    return estimate.samples.astype(float), reference.samples.astype(float)


@node(stage="metric", better="higher")
def si_sdr(estimate: Audio, reference: Audio) -> float | None:
    """Scale-invariant signal-to-distortion ratio, in dB, from -100 to 100."""
    estimate_samples, reference_samples = _prepare_samples(estimate, reference)
    if not reference_samples.any():
        _report_blank("SI-SDR", "the reference is silent")
        return None
    reference_energy = reference_samples @ reference_samples
    target = reference_samples * (reference_samples @ estimate_samples) / reference_energy
    return _compute_ratio_db(target, estimate_samples - target)


@node(stage="metric", better="higher")
def si_sdr_improvement(estimate: Audio, reference: Audio, mixture: Audio) -> float | None:
    """The estimate's SI-SDR minus the mixture's, in dB."""
    return subtract_scores(si_sdr(estimate, reference), si_sdr(mixture, reference))


@node(stage="metric", better="higher")
def sdr(estimate: Audio, reference: Audio) -> float | None:
    """BSS Eval's signal-to-distortion ratio, which allows a filter of 512 taps, in dB."""
    estimate_samples, reference_samples = _prepare_samples(estimate, reference)
    if not reference_samples.any():
        _report_blank("SDR", "the reference is silent")
        return None
    # The target is the least-squares projection on the delayed copies of the reference.
    padded_length = len(reference_samples) + SDR_FILTER_LENGTH - 1
    n_fft = scipy.fft.next_fast_len(padded_length, real=True)
    spectra = scipy.fft.rfft([reference_samples, estimate_samples], n_fft)
    correlations = scipy.fft.irfft(spectra * spectra[0].conj(), n_fft)[:, :SDR_FILTER_LENGTH]
    autocorrelation, cross_correlation = correlations
    # Diagonal loading, since the matrix of a band-limited reference is nearly singular.
    autocorrelation[0] *= 1 + 1e-12
    taps = scipy.linalg.solve_toeplitz(autocorrelation, cross_correlation)
    target = scipy.fft.irfft(spectra[0] * scipy.fft.rfft(taps, n_fft), n_fft)[:padded_length]
    return _compute_ratio_db(target, np.pad(estimate_samples, (0, SDR_FILTER_LENGTH - 1)) - target)


def subtract_scores(score: float | None, baseline: float | None) -> float | None:
    if score is None or baseline is None:
        return None
    return score - baseline


def _compute_ratio_db(target: Array, distortion: Array) -> float:
    distortion_energy = distortion @ distortion
    ratio = (target @ target) / max(distortion_energy, 1e-300)
    return float(np.clip(10 * np.log10(max(ratio, 1e-300)), -MAX_SI_SDR_DB, MAX_SI_SDR_DB))


def _score_intelligibility(estimate: Audio, reference: Audio) -> tuple[float | None, float | None]:
    """Return STOI and ESTOI."""
    sample_rate = _select_sample_rate(reference)
    estimate_samples, reference_samples = _prepare_samples(estimate, reference)
    if not reference_samples.any() or len(reference_samples) < sample_rate // 2:
        _report_blank("STOI", "the reference is silent, or shorter than half a second")
        return None, None
    scores = compute_stoi_and_estoi(estimate_samples, reference_samples, sample_rate)
    if scores is None:
        _report_blank("STOI", "the reference contains less than 0.4 s of speech")
        return None, None
    return scores


@node(stage="metric", better="higher")
def stoi(estimate: Audio, reference: Audio) -> float | None:
    """Short-time objective intelligibility, up to 1."""
    return _score_intelligibility(estimate, reference)[0]


@node(stage="metric", better="higher")
def estoi(estimate: Audio, reference: Audio) -> float | None:
    """Extended STOI, which suits fluctuating noise, up to 1."""
    return _score_intelligibility(estimate, reference)[1]


@node(stage="metric", better="higher", requires="avflow[pesq]")
def pesq(estimate: Audio, reference: Audio, *, mode: Literal["wb", "nb"] = "wb") -> float | None:
    """PESQ, wide-band or narrow-band, from about 1 to 4.6. It needs the `pesq` extra.

    mode: "wb" for wide-band, or "nb" for narrow-band.
    """
    if find_spec("pesq") is None:  # `quality` calls this, and gives its other scores without PESQ
        _report_blank("PESQ", "install avflow with its 'pesq' extra")
        return None
    from pesq import PesqError
    from pesq import pesq as compute_pesq

    sample_rate = _select_sample_rate(reference)
    estimate_samples, reference_samples = _prepare_samples(estimate, reference)
    if mode == "wb" and reference_samples.any() and _is_narrowband(reference_samples, sample_rate):
        _report_blank("wide-band PESQ", "the reference has nothing above 4 kHz")
        return None
    chunk_count = math.ceil(len(reference_samples) / (MAX_PESQ_SECONDS * sample_rate))
    estimate_chunks = np.array_split(estimate_samples, chunk_count)
    reference_chunks = np.array_split(reference_samples, chunk_count)
    scores = []
    for estimate_chunk, reference_chunk in zip(estimate_chunks, reference_chunks, strict=True):
        if not reference_chunk.any():
            continue
        if not estimate_chunk.any():
            scores.append(MIN_PESQ)
            continue
        try:
            scores.append(compute_pesq(sample_rate, reference_chunk, estimate_chunk, mode))
        except PesqError:  # the chunk has no speech, or is too short
            continue
    if not scores:
        _report_blank("PESQ", "the reference is too short, or contains no speech")
        return None
    return float(np.mean(scores))


def _is_narrowband(samples: Array, sample_rate: int) -> bool:
    """Return whether `samples`, at 8 or 16 kHz, have no power above 5 kHz."""
    if sample_rate == NARROWBAND_SAMPLE_RATE:
        return True
    power = np.square(np.abs(np.fft.rfft(samples * np.hanning(len(samples)))))
    return bool(power[len(power) * 5 // 8 :].sum() < 1e-8 * power.sum())


class Quality(TypedDict):
    pesq_wb: float | None
    pesq_nb: float | None
    stoi: float | None
    estoi: float | None
    si_sdr: float | None


@node(stage="metric", better="higher")
def quality(estimate: Audio, reference: Audio) -> Quality:
    """PESQ in both modes, STOI, ESTOI and SI-SDR."""
    stoi_score, estoi_score = _score_intelligibility(estimate, reference)
    return Quality(
        pesq_wb=pesq(estimate, reference, mode="wb"),
        pesq_nb=pesq(estimate, reference, mode="nb"),
        stoi=stoi_score,
        estoi=estoi_score,
        si_sdr=si_sdr(estimate, reference),
    )
