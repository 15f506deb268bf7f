"""Segment a ratemap into fragments, each of which should be dominated by one source."""

from typing import Annotated

import numpy as np
import scipy
from annotated_types import Ge, Gt, Interval

from avflow import Array, Audio, Features, Fragments, Pitches, Ratemap, node

from ..common.frames import FRAME_RATE, SAMPLE_RATE, normalize_level
from ..common.gammatone import ChannelCount, apply_filterbank
from .correlograms import MAX_DURATION_SECONDS
from .tracking import MAX_LOG_F0_STEP, UNVOICED

Confidence = Annotated[float, Interval(ge=0.5, le=1)]
# Where two tracks are closer than this in log f0, their sources may be permuted.
CROSSING_THRESHOLD = 0.06
ORACLE_CONFIDENCE = 0.99


def segment_by_watershed(heights: Array, mask: Array) -> Array:
    """Label each cell of `heights` (time, channels) by the peak that steepest ascent leads to.

    The ascent stays within `mask`. Labels are positive within `mask`, and 0 outside it.
    """
    padded = np.pad(np.where(mask, heights, -np.inf), 1, constant_values=-np.inf)
    width = padded.shape[1]
    cell_indices = np.flatnonzero(np.pad(mask, 1))
    neighbor_offsets = np.array([0, -1, 1, -width, width])
    neighbor_heights = padded.ravel()[cell_indices[:, None] + neighbor_offsets]
    parents = np.arange(padded.size)
    parents[cell_indices] += neighbor_offsets[neighbor_heights.argmax(axis=1)]
    # Pointer jumping, until every cell points to its peak.
    while not np.array_equal(parents, parents[parents]):
        parents = parents[parents]
    return (parents.reshape(padded.shape)[1:-1, 1:-1] + 1) * mask


def _label_voiced_segments(log_f0: Array, is_voiced: Array, max_frame_count: int) -> Array:
    """Give each voiced segment of two tracks a positive label, and unvoiced frames 0.

    A track is split at f0 jumps, at crossings, and into segments of at most `max_frame_count`
    frames. Both inputs and the result have the shape (time, 2).
    """
    separation = np.where(is_voiced.all(axis=1), log_f0[:, 0] - log_f0[:, 1], np.inf)
    is_crossing_edge = np.diff(np.abs(separation) < CROSSING_THRESHOLD, prepend=False)[:, None]
    is_jump = np.abs(np.diff(log_f0, axis=0, prepend=log_f0[:1])) > MAX_LOG_F0_STEP
    is_start = np.diff(is_voiced, axis=0, prepend=False) | is_jump | is_crossing_edge
    is_start[0] = True

    is_start = is_start.T.ravel()
    starts = np.flatnonzero(is_start)
    lengths = np.diff(starts, append=len(is_start))
    for start, length in zip(starts, lengths, strict=True):
        segment_count = (length + max_frame_count - 1) // max_frame_count
        is_start[start + np.arange(segment_count) * length // segment_count] = True
    return is_start.cumsum().reshape(2, -1).T * is_voiced


def _build_fragments(
    labels: Array, confidence: Array, min_cell_count: int, timeline: Features
) -> Fragments:
    """Number the regions of `labels` from 1, and drop those below `min_cell_count` cells."""
    _, region_indices, sizes = np.unique(labels, return_inverse=True, return_counts=True)
    is_retained = (sizes[region_indices].reshape(labels.shape) >= min_cell_count) & (labels > 0)
    # The appended 0 reserves number 0, even if every cell is in a fragment.
    _, numbers = np.unique(np.append(labels * is_retained, 0), return_inverse=True)
    return Fragments(
        numbers=timeline.with_values(numbers[:-1].reshape(labels.shape).astype(np.int32)),
        confidence=timeline.with_values(np.where(is_retained, confidence, 0.5).astype(np.float32)),
    )


@node(stage="fragmenter", longest=MAX_DURATION_SECONDS)
def group(
    ratemap: Ratemap,
    pitches: Pitches,
    tracks: Features,
    *,
    harmonic: float = 0.55,
    longest: Annotated[float, Gt(0)] = 0.1,
    sharpness: Annotated[float, Ge(0)] = 4.0,
    voiced: Confidence = 0.8,
    inharmonic: Confidence = 0.8,
    quiet: Annotated[float, Ge(0)] = 0.12,
    smoothing: Annotated[float, Ge(0)] = 2.0,
    smallest: Annotated[int, Ge(1)] = 12,
) -> Fragments:
    """Form harmonic fragments from the pitch tracks, and inharmonic fragments by watershed.

    Args:
        ratemap: (time, channels): the mixture's ratemap.
        pitches: The mixture's pitch candidates.
        tracks: (time, 2): the result of `fragments.tracker`.
        harmonic: The autocorrelation above which a channel is assigned to a track.
        longest: The maximum duration of a harmonic fragment, in seconds. It is short because a
            decoder can merge fragments, but cannot split them.
        sharpness: The slope of a harmonic cell's confidence against its track's margin in support.
        voiced: The maximum confidence of a harmonic cell.
        inharmonic: The confidence of an inharmonic cell.
        quiet: The rate that a cell must exceed to be in a fragment.
        smoothing: The standard deviation of the blur before the watershed, in cells.
        smallest: The minimum size of a fragment, in cells.
    """
    frames = np.arange(len(tracks))[:, None]
    is_voiced = tracks.values != UNVOICED
    candidate_indices = tracks.values * is_voiced
    log_f0 = np.log(pitches.hertz.values[frames, candidate_indices])
    support = pitches.support.values[frames, candidate_indices].astype(np.float32)
    support *= is_voiced[..., None]

    max_frame_count = max(1, round(longest * tracks.rate))
    segment_labels = _label_voiced_segments(log_f0, is_voiced, max_frame_count)
    harmonic_labels = segment_labels[frames, support.argmax(axis=1)]
    is_audible = ratemap.values > quiet
    is_harmonic = is_audible & (support.max(axis=1) > harmonic)

    smoothed_rates = scipy.ndimage.gaussian_filter(ratemap.values, smoothing)
    basins = segment_by_watershed(smoothed_rates, is_audible & ~is_harmonic)
    inharmonic_labels = basins + segment_labels.max() * (basins > 0)

    support_margins = np.abs(np.diff(np.maximum(support, 0), axis=1)[:, 0])
    harmonic_confidence = 0.5 + (voiced - 0.5) * np.tanh(sharpness * support_margins)
    labels = np.where(is_harmonic, harmonic_labels, inharmonic_labels)
    confidence = np.where(is_harmonic, harmonic_confidence, inharmonic)
    return _build_fragments(labels, confidence, smallest, ratemap)


@node(stage="fragmenter", longest=MAX_DURATION_SECONDS)
def oracle(
    audio: Audio, clean: Audio, *, channels: ChannelCount = 32, smallest: Annotated[int, Ge(1)] = 12
) -> Fragments:
    """Form unlabeled oracle fragments: the connected regions of the ideal binary mask.

    Args:
        audio: The mixture.
        clean: The target speech in the mixture.
        channels: The number of gammatone filters.
        smallest: The minimum size of a fragment, in cells.
    """
    mixture = normalize_level(audio)
    original_norm = np.linalg.norm(audio.resample(SAMPLE_RATE).samples)
    gain = np.linalg.norm(mixture) / (original_norm + 1e-20)
    target = clean.resample(SAMPLE_RATE).samples
    target = np.pad(target, (0, len(mixture) - len(target))) * gain
    target_envelopes, _ = apply_filterbank(target, channels)
    masker_envelopes, _ = apply_filterbank(mixture - target, channels)

    target_labels, target_region_count = scipy.ndimage.label(target_envelopes >= masker_envelopes)
    masker_labels, _ = scipy.ndimage.label(target_envelopes < masker_envelopes)
    labels = np.where(target_labels, target_labels, masker_labels + target_region_count)
    timeline = Features(labels, FRAME_RATE, audio.start)
    return _build_fragments(labels, np.full(labels.shape, ORACLE_CONFIDENCE), smallest, timeline)
