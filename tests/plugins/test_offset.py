"""The decision to correct an audio-video offset, on synthetic evidence."""

import numpy as np
import pytest

from avflow_plugins.sync.correlation import OFFSETS
from avflow_plugins.sync.offset import estimate_offsets


def make_turns(*turns):
    """Return evidence and weights for faces that speak in turn: (seconds, peak offsets...)."""
    frame_count = sum(25 * seconds for seconds, *_ in turns)
    evidence = np.full((len(turns), frame_count, len(OFFSETS)), -0.3)
    weights = np.zeros((len(turns), frame_count))
    start = 0
    for face_index, (seconds, *peaks) in enumerate(turns):
        evidence[face_index][:, np.isin(OFFSETS, peaks)] = 0.6
        weights[face_index, start : start + 25 * seconds] = 1
        start += 25 * seconds
    return evidence, weights


@pytest.mark.parametrize(
    ("turns", "expected"),
    [
        pytest.param([(10, 5)], [0.2], id="late audio"),
        pytest.param([(10, -3)], [-0.12], id="early audio"),
        pytest.param([(3, 9)], [0], id="short clip"),
        pytest.param([(60, -1)], [0], id="within tolerance"),
        pytest.param([(10, 4, 9)], [0], id="two peaks"),
        pytest.param([(10,)], [0], id="dubbed"),
        pytest.param([(2, 5), (2, 5), (2, 5)], [0.2] * 3, id="short turns are pooled"),
        pytest.param([(20, 5), (2, -8)], [0.2, 0.2], id="short turn with a false peak"),
        pytest.param([(20, 0), (2, 9)], [0, 0], id="false peak in a synchronized recording"),
        pytest.param([(20, 5), (5, 0)], [0.2, 0], id="one face is synchronized"),
        pytest.param([], [], id="no face"),
    ],
)
def test_offset_is_corrected_only_on_pooled_evidence(turns, expected):
    assert estimate_offsets(*make_turns(*turns)) == pytest.approx(expected)
