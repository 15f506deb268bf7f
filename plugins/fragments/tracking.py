"""The multipitch tracker: a voicing HMM for each of two sources, and a clutter model."""

from dataclasses import dataclass
from itertools import permutations
from typing import Annotated

import numpy as np
from annotated_types import Gt

from avflow import Array, AvflowError, Features, Many, Pitches, node

from ..common.chains import find_best_chain_path
from .correlograms import MAX_DURATION_SECONDS, MAX_F0_HZ, MIN_F0_HZ
from .pitch import CANDIDATE_COUNT

# A source's state is the index of its candidate, or this.
UNVOICED = CANDIDATE_COUNT
# (21, 2): the state of each source. Two sources never have the same candidate.
JOINT_STATES = np.array([(UNVOICED, UNVOICED), *permutations(range(CANDIDATE_COUNT + 1), 2)])
# In clean speech, a frame is voiced if the strength of its first candidate exceeds this.
VOICING_THRESHOLD = 0.28
# A larger change in log f0 between two frames is an estimation error.
MAX_LOG_F0_STEP = 0.15
# The weight of the f0 prior in every frame, which penalizes octave errors.
FRAME_PRIOR_WEIGHT = 0.2
MAX_TRAINING_UTTERANCES = 500
SQRT_TWO_PI = 2.5066


@node(longest=MAX_DURATION_SECONDS)
@dataclass(frozen=True)
class tracker:
    """Track two sources: (time, 2) holds each one's candidate index, or 4 where it is unvoiced."""

    onset: float
    """The probability of a transition from unvoiced to voiced."""
    offset: float
    """The probability of a transition from voiced to unvoiced."""
    glide: float
    """The scale of the Laplace distribution of changes in log f0 between frames."""
    mean: float
    """The mean of log f0."""
    spread: float
    """The standard deviation of log f0."""

    @classmethod
    def fit(cls, pitches: Many[Pitches], *, rng: np.random.Generator) -> tracker:
        """Estimate voicing and f0 dynamics from `pitches`, the candidates of clean speech."""
        indices = rng.permutation(len(pitches))[:MAX_TRAINING_UTTERANCES].tolist()
        utterances = [pitches[index] for index in indices]
        strengths = np.concatenate([utterance.strength.values[:, 0] for utterance in utterances])
        log_f0 = np.log(np.concatenate([utterance.hertz.values[:, 0] for utterance in utterances]))
        is_voiced = strengths > VOICING_THRESHOLD
        steps = np.abs(np.diff(log_f0))[is_voiced[1:] & is_voiced[:-1]]
        steps = steps[steps < MAX_LOG_F0_STEP]
        if len(steps) == 0:
            raise AvflowError("the training recordings contain no voiced speech")
        onset_count = np.sum(is_voiced[1:] & ~is_voiced[:-1]) + 1
        return cls(
            onset=float(onset_count / (np.sum(~is_voiced) + 2)),
            offset=float(onset_count / (is_voiced.sum() + 2)),
            glide=float(steps.mean()) + 1e-3,
            mean=float(log_f0[is_voiced].mean()),
            spread=float(log_f0[is_voiced].std()) + 0.05,
        )

    def __call__(
        self,
        pitches: Pitches,
        *,
        threshold: float = 0.14,
        slope: Annotated[float, Gt(0)] = 12.0,
    ) -> Features:
        """Find the most probable sequence of joint states.

        Args:
            pitches: The mixture's pitch candidates.
            threshold: The strength at which a candidate's log odds against clutter are 0.
            slope: The increase of those log odds for each unit of strength.
        """
        unary, pairwise = self.compute_scores(pitches, threshold, slope)
        return pitches.hertz.with_values(JOINT_STATES[find_best_chain_path(unary, pairwise)])

    def compute_scores(
        self, pitches: Pitches, threshold: float, slope: float
    ) -> tuple[Array, Array]:
        """Return the log scores of joint states (time, 21) and of transitions (time - 1, 21, 21).

        Clutter is a Poisson process that is uniform in log f0. The scores are relative to the
        hypothesis that every candidate is clutter.
        """
        log_f0 = np.log(pitches.hertz.values)
        z = (log_f0 - self.mean) / self.spread
        log_prior = -0.5 * z**2 - np.log(self.spread * SQRT_TWO_PI)
        clutter_log_density = np.log(CANDIDATE_COUNT / np.log(MAX_F0_HZ / MIN_F0_HZ))
        log_odds = slope * (pitches.strength.values - threshold) - clutter_log_density
        log_odds = log_odds + FRAME_PRIOR_WEIGHT * np.minimum(log_prior, 0)
        state_scores = np.pad(log_odds, ((0, 0), (0, 1)))

        steps = np.abs(log_f0[1:, None] - log_f0[:-1, :, None])
        transitions = np.empty((len(steps), UNVOICED + 1, UNVOICED + 1))
        voiced_log_weight = np.log((1 - self.offset) / (2 * self.glide))
        transitions[:, :UNVOICED, :UNVOICED] = voiced_log_weight - steps / self.glide
        transitions[:, UNVOICED, :UNVOICED] = np.log(self.onset) + log_prior[1:]
        transitions[:, :UNVOICED, UNVOICED] = np.log(self.offset)
        transitions[:, UNVOICED, UNVOICED] = np.log(1 - self.onset)

        first, second = JOINT_STATES.T
        pairwise = transitions[:, first[:, None], first] + transitions[:, second[:, None], second]
        return state_scores[:, JOINT_STATES].sum(axis=2), pairwise
