"""A score with a numerator and a denominator, such as a word error rate."""

import math
from collections.abc import Sequence


class Ratio(float):
    """The float `part / whole`, or NaN if `whole` is 0.

    Ratios are pooled over a corpus: the sum of the numerators over the sum of the denominators.
    """

    __slots__ = ("part", "whole")
    part: float
    """The numerator."""
    whole: float
    """The denominator."""

    def __new__(cls, part: float, whole: float) -> Ratio:
        ratio = super().__new__(cls, part / whole if whole else math.nan)
        ratio.part = float(part)
        ratio.whole = float(whole)
        return ratio

    def __getnewargs__(self) -> tuple[float, float]:  # type: ignore[override]
        return self.part, self.whole

    @classmethod
    def pool(cls, scores: Sequence[float | None]) -> Ratio:
        """Return the pooled ratio of `scores`. For plain floats, that is their mean."""
        ratios = cls.from_scores(scores)
        numerator = math.fsum(ratio.part for ratio in ratios)
        denominator = math.fsum(ratio.whole for ratio in ratios)
        return cls(numerator, denominator)

    @classmethod
    def from_scores(cls, scores: Sequence[float | None]) -> list[Ratio]:
        """Convert `scores` to ratios. A plain float has the denominator 1.

        None and a plain NaN are omitted. A `Ratio` with the denominator 0 is not.
        """
        ratios: list[Ratio] = []
        for score in scores:
            if isinstance(score, cls):
                ratios.append(score)
            elif score is not None and not math.isnan(score):
                ratios.append(cls(score, 1))
        return ratios
