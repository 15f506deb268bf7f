"""Active speaker detection: an HMM of which of two sources one face produces."""

from dataclasses import dataclass

import numpy as np

from avflow import Array, Seconds

from ..common.chains import compute_chain_marginals
from ..common.mouths import LIP_FRAME_RATE
from .correlation import OFFSETS

# The states. `BOTH` means that the separator has split this speaker across both sources.
STATE_COUNT = 4
FIRST, SECOND, BOTH, NEITHER = range(STATE_COUNT)
STATE_PRIOR = np.array([0.27, 0.27, 0.01, 0.45])
FRAMES_PER_STEP = 5
# Per step: a source permutation that the separator does not report, and any other state change.
PERMUTATION_PROBABILITY = 0.005
CHANGE_PROBABILITY = 0.0005
# Neighboring frames and CCA components are correlated, so their log ratios are scaled down.
LOG_RATIO_SCALE = 0.22
# A Laplace prior with a scale of 4 frames, unnormalized.
OFFSET_LOG_PRIOR = -np.abs(OFFSETS) / 4.0


@dataclass(frozen=True)
class FaceActivity:
    """One face's posteriors: of the states (time, STATE_COUNT), and of the offsets (OFFSETS,)."""

    state_posteriors: Array
    offset_posteriors: Array

    @property
    def offset(self) -> Seconds:
        """The most probable delay of the audio behind the lips."""
        return OFFSETS[self.offset_posteriors.argmax()] / LIP_FRAME_RATE

    @property
    def offset_confidence(self) -> float:
        """The probability that the delay is within one frame of `offset`."""
        distances = np.abs(OFFSETS - OFFSETS[self.offset_posteriors.argmax()])
        return self.offset_posteriors[distances <= 1].sum()


def infer_activity(
    first_log_ratios: Array, second_log_ratios: Array, permutation_probabilities: Array
) -> FaceActivity:
    """Infer a face's state in each frame, and its one offset for the whole recording.

    Args:
        first_log_ratios: (time, OFFSETS): that the face produces the first source.
        second_log_ratios: The same for the second source.
        permutation_probabilities: (time,): as the separator reports them.
    """
    frame_count = len(first_log_ratios)
    step_starts = np.arange(0, frame_count, FRAMES_PER_STEP)
    first = LOG_RATIO_SCALE * np.add.reduceat(first_log_ratios, step_starts)
    second = LOG_RATIO_SCALE * np.add.reduceat(second_log_ratios, step_starts)
    emissions = np.stack([first, second, first + second, np.zeros_like(first)], axis=-1)
    transitions = _build_transitions(np.maximum.reduceat(permutation_probabilities, step_starts))

    # The offset is constant, so each offset is an alternative chain of the states.
    unary = emissions.clip(-20, 20).astype(float)
    unary[0] += np.add.outer(OFFSET_LOG_PRIOR, np.log(STATE_PRIOR @ transitions[0]))
    posteriors = compute_chain_marginals(unary, np.log(transitions[1:]))
    state_posteriors = posteriors.sum(axis=1).repeat(FRAMES_PER_STEP, axis=0)[:frame_count]
    return FaceActivity(state_posteriors, posteriors[0].sum(axis=1))


def _build_transitions(reported_permutations: Array) -> Array:
    """Return the transition matrices (steps, from state, to state) into each step."""
    permutation = np.minimum(PERMUTATION_PROBABILITY + reported_permutations, 0.5)[:, None, None]
    identity = np.eye(STATE_COUNT)
    permuted = identity[[SECOND, FIRST, BOTH, NEITHER]]
    transitions = (1 - permutation) * identity + permutation * permuted
    return (1 - CHANGE_PROBABILITY) * transitions + CHANGE_PROBABILITY * STATE_PRIOR
