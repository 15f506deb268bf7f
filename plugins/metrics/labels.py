"""Metrics for decoded labels."""

from dataclasses import replace
from typing import TypedDict

import numpy as np
from rapidfuzz.distance import Levenshtein

from avflow import Labels, Ratio, node, note

from ..common.scoring import sample_frame_labels

JEFFERS_VISEMES = frozenset("ABCDEFGHIJKS")


class Accuracy(TypedDict):
    frames: float
    non_silent: float
    edit: float
    boundary_ms: float


@node(
    stage="metric",
    longest=6 * 3600,
    better={"frames": "higher", "non_silent": "higher", "edit": "higher", "boundary_ms": "lower"},
)
def label_accuracy(estimate: Labels, reference: Labels, *, rate: float = 25.0) -> Accuracy:
    """Compute accuracy in percent: of frames, of non-silent frames, and by edit distance.

    `boundary_ms` is the mean distance from each reference boundary to the nearest decoded one.
    `edit` ignores silence. Adjacent equal visemes count as one.
    Repeated words and phones each count.

    rate: the frame rate in Hz at which the labels are compared.
    """
    silent_viseme = _find_silent_viseme(estimate, reference)
    if silent_viseme is not None:
        reference = replace(reference, silence=silent_viseme).merged()
        estimate = replace(estimate, silence=silent_viseme).merged()
    estimate_frames, reference_frames = sample_frame_labels(estimate, reference, rate)
    is_correct = estimate_frames == reference_frames
    is_speech = ~np.isin(reference_frames, list(reference.silences))
    label_count = len(reference.spoken)
    edit_count = Levenshtein.distance(reference.spoken, estimate.spoken)
    boundary_errors = _compute_boundary_errors(estimate, reference)
    if not is_speech.any():
        note("non_silent is blank: the reference is all silence")
    elif not boundary_errors:
        note("boundary_ms is blank: the reference or the estimate has only one label")
    return Accuracy(
        frames=Ratio(100 * is_correct.sum(), len(is_correct)),
        non_silent=Ratio(100 * is_correct[is_speech].sum(), int(is_speech.sum())),
        edit=Ratio(100 * (label_count - edit_count), label_count),
        boundary_ms=Ratio(1000 * sum(boundary_errors), len(boundary_errors)),
    )


def _compute_boundary_errors(estimate: Labels, reference: Labels) -> list[float]:
    """Return the seconds from each reference boundary to the nearest estimated one, if any."""
    estimate_boundaries = np.array([segment.start for segment in estimate.merged()][1:])
    if len(estimate_boundaries) == 0:
        return []
    reference_boundaries = [segment.start for segment in reference.merged()][1:]
    return [np.abs(estimate_boundaries - boundary).min() for boundary in reference_boundaries]


def _find_silent_viseme(estimate: Labels, reference: Labels) -> str | None:
    """Return the viseme that means silence, or None if the labels are words or phones."""
    if reference.silence or estimate.silence:
        return reference.silence or estimate.silence
    names = {segment.label for segment in (*reference, *estimate)}
    return "S" if names <= JEFFERS_VISEMES else None
