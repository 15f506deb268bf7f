"""A paired test of the difference between two pooled scores."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from ..types.ratio import Ratio
from ..types.signals import Array

# A standard error below this fraction of the scores is floating-point rounding.
RELATIVE_TOLERANCE = 1e-12
BOOTSTRAP_SAMPLE_COUNT = 5000
# With more speakers, the jackknife gives the same standard error in far less memory.
MAX_BOOTSTRAP_SPEAKER_COUNT = 1000


@dataclass(frozen=True)
class Comparison:
    """Two pooled scores. A field is None where the data does not define it."""

    baseline: float | None = None
    other: float | None = None
    half_interval: float | None = None
    """Half of the 95% confidence interval of the difference."""
    p_value: float | None = None

    @property
    def difference(self) -> float | None:
        if self.baseline is None or self.other is None:
            return None
        return self.other - self.baseline


def compare_pooled(
    baseline: Sequence[float], other: Sequence[float], speakers: Sequence[str] = ()
) -> Comparison:
    """Pool two systems' scores of the same utterances, and test their difference.

    With several speakers, the standard error is that of a bootstrap that resamples whole speakers,
    whose utterances are not independent. Otherwise it is that of a jackknife over utterances,
    which for plain numbers is exactly Student's paired t-test. The interval uses Student's
    distribution, because the bootstrap's percentiles are too narrow for a few speakers.

    Args:
        baseline: A finite number or a `Ratio` for each utterance.
        other: The other system's scores, in the same order.
        speakers: The speaker of each utterance, if known.
    """
    from scipy.special import stdtr, stdtrit

    # The shape is (utterances, systems).
    numerators, denominators = np.stack([_split_ratios(baseline), _split_ratios(other)], axis=2)
    baseline_score, other_score = map(_pool_terms, numerators.T, denominators.T, strict=True)
    if baseline_score is None or other_score is None:
        return Comparison(baseline_score, other_score)

    speaker_count = len(set(speakers))
    if speaker_count > 1:
        numerators = _sum_by_speaker(numerators, speakers)
        denominators = _sum_by_speaker(denominators, speakers)
    if (np.count_nonzero(denominators, axis=0) < 2).any():
        return Comparison(baseline_score, other_score)
    if 1 < speaker_count <= MAX_BOOTSTRAP_SPEAKER_COUNT:
        standard_error = _compute_bootstrap_error(numerators, denominators)
    else:
        standard_error = _compute_jackknife_error(numerators, denominators)
    if standard_error <= RELATIVE_TOLERANCE * max(abs(baseline_score), abs(other_score)):
        return Comparison(baseline_score, other_score, half_interval=0.0)

    degrees_of_freedom = len(numerators) - 1
    t_statistic = (other_score - baseline_score) / standard_error
    half_interval = float(stdtrit(degrees_of_freedom, 0.975)) * standard_error
    p_value = 2 * float(stdtr(degrees_of_freedom, -abs(t_statistic)))
    return Comparison(baseline_score, other_score, half_interval, p_value)


def adjust_p_values(p_values: Sequence[float | None]) -> list[float | None]:
    """Apply Holm's step-down correction to one family of tests. None is no test, and stays None."""
    tests = sorted((value, index) for index, value in enumerate(p_values) if value is not None)
    adjusted: list[float | None] = [None] * len(p_values)
    running_maximum = 0.0
    for rank, (p_value, index) in enumerate(tests):
        running_maximum = max(running_maximum, (len(tests) - rank) * p_value)
        adjusted[index] = min(1.0, running_maximum)
    return adjusted


def _split_ratios(scores: Sequence[float]) -> Array:
    """Return the numerators and the denominators, with shape (2, utterances)."""
    numerators = [score.part if isinstance(score, Ratio) else score for score in scores]
    denominators = [score.whole if isinstance(score, Ratio) else 1 for score in scores]
    return np.array([numerators, denominators], float)


def _pool_terms(numerators: Array, denominators: Array) -> float | None:
    denominator = math.fsum(denominators)
    return math.fsum(numerators) / denominator if denominator else None


def _sum_by_speaker(terms: Array, speakers: Sequence[str]) -> Array:
    _, speaker_indices = np.unique(speakers, return_inverse=True)
    return np.column_stack([np.bincount(speaker_indices, column) for column in terms.T])


def _compute_jackknife_error(numerators: Array, denominators: Array) -> float:
    """Omit one row at a time. Both arrays have a row for each unit and a column for each system."""
    replicates = (numerators.sum(axis=0) - numerators) / (denominators.sum(axis=0) - denominators)
    return math.sqrt((len(replicates) - 1) * np.var(np.diff(replicates)))


def _compute_bootstrap_error(numerators: Array, denominators: Array) -> float:
    """Resample the rows. The arrays are those of `_compute_jackknife_error`."""
    row_count = len(numerators)
    weights = _draw_bootstrap_weights(row_count)
    resampled_denominators = weights @ denominators
    is_defined = resampled_denominators.all(axis=1)
    replicates = (weights @ numerators)[is_defined] / resampled_denominators[is_defined]
    # The bootstrap underestimates the variance of a mean by the factor (n - 1) / n.
    return math.sqrt(row_count / (row_count - 1) * np.var(np.diff(replicates)))


@lru_cache(maxsize=1)
def _draw_bootstrap_weights(row_count: int) -> Array:
    """Return how often each resample draws each row. The seed is fixed, so reports repeat."""
    probabilities = np.full(row_count, 1 / row_count)
    counts = np.random.default_rng(0).multinomial(row_count, probabilities, BOOTSTRAP_SAMPLE_COUNT)
    return counts.astype(float)
