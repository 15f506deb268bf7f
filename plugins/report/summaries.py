"""Tables that aggregate scores over utterances."""

import math
from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from typing import Any

import numpy as np

from avflow import Labels, Many, Ratio, Table, node, note

from ..common.scoring import sample_frame_labels

BOOTSTRAP_SAMPLE_COUNT = 2000
# With more utterances, the bootstrap interval is indistinguishable from the normal one.
MAX_BOOTSTRAP_UTTERANCES = 5000


@node
def mean(values: Many[Any], pairing: Many[str] | None = None) -> Table:
    """Average each score over utterances, with half of its 95% confidence interval as `NAME_ci`.

    A `Ratio`, such as a word error rate, is pooled over the corpus, with a bootstrap interval.
    A value is a number or a dict of numbers. Where some are undefined, `NAME_n` counts the rest.
    Where utterances differ in `pairing`, such as the masker's gender, each kind gets a row too.
    """
    pairings = list(pairing or ())
    if len(set(pairings)) < 2:
        return Table([_summarize_scores(values)])
    scores = list(values)
    groups = {_make_unique("all", pairings): scores}
    for name, value in sorted(zip(pairings, scores, strict=True), key=lambda pair: pair[0]):
        groups.setdefault(name, []).append(value)
    rows = [
        {"pairing": name, "n": len(group), **_summarize_scores(group, reserved=("pairing", "n"))}
        for name, group in groups.items()
    ]
    return Table(rows)


def _make_unique(name: str, used_names: Collection[str]) -> str:
    """Append underscores to `name` until it is not in `used_names`."""
    while name in used_names:
        name += "_"
    return name


def _summarize_scores(values: Sequence[Any], reserved: Collection[str] = ()) -> dict[str, Any]:
    """Return one table row for `values`. A score is renamed if its name is in `reserved`."""
    scores_by_name: dict[str, list[float | None]] = defaultdict(list)
    for value in values:
        named_scores = value if isinstance(value, dict) else {"mean": value}
        for name, score in named_scores.items():
            scores_by_name[name].append(score)
    derived_names = {f"{name}{suffix}" for name in scores_by_name for suffix in ("_ci", "_n")}
    used_names = {*reserved, *derived_names}

    row: dict[str, Any] = {}
    for name, scores in scores_by_name.items():
        if name in used_names:
            name = _make_unique(name, used_names | scores_by_name.keys())
        row[name] = row[f"{name}_ci"] = None
        pooled = Ratio.pool(scores)
        if not pooled.whole:
            note(f"{name} is blank, since no utterance has one")
            continue
        row[name] = float(pooled)
        ratios = Ratio.from_scores(scores)
        if len(ratios) > 1:
            use_bootstrap = any(isinstance(score, Ratio) for score in scores)
            row[f"{name}_ci"] = _compute_half_interval(ratios, use_bootstrap)
        if len(ratios) < len(values):
            row[f"{name}_n"] = len(ratios)
    return row


def _compute_half_interval(ratios: list[Ratio], use_bootstrap: bool) -> float:
    """Return half the width of the pooled ratio's 95% interval, by bootstrap or by Student's t."""
    from scipy.special import stdtrit

    numerators, denominators = np.array([(ratio.part, ratio.whole) for ratio in ratios]).T
    count = len(ratios)
    if use_bootstrap and count <= MAX_BOOTSTRAP_UTTERANCES:
        rng = np.random.default_rng(0)
        estimates = []
        for _ in range(BOOTSTRAP_SAMPLE_COUNT):
            indices = rng.integers(count, size=count)
            denominator = denominators[indices].sum()
            if denominator:
                estimates.append(numerators[indices].sum() / denominator)
        return float(np.ptp(np.percentile(estimates, [2.5, 97.5])) / 2)
    expected_numerators = denominators * numerators.sum() / denominators.sum()
    residuals = (numerators - expected_numerators) / denominators.mean()
    return float(stdtrit(count - 1, 0.975) * np.std(residuals, ddof=1) / math.sqrt(count))


@node
def confusions(estimate: Many[Labels], reference: Many[Labels], *, rate: float = 25.0) -> Table:
    """Count, for each reference label, the frames that were decoded as each label.

    rate: the frame rate in Hz at which the labels are compared.
    """
    counts: Counter[tuple[str, str]] = Counter()
    for utterance_labels in zip(estimate, reference, strict=True):
        estimate_frames, reference_frames = sample_frame_labels(*utterance_labels, rate)
        counts.update(zip(reference_frames.tolist(), estimate_frames.tolist(), strict=True))
    labels = sorted({label for pair in counts for label in pair})
    # The column "true" holds the reference label, and "true" may also be a label.
    columns = {label: _make_unique(label, labels) if label == "true" else label for label in labels}
    rows = []
    for reference_label in labels:
        row_counts = {columns[label]: counts[reference_label, label] for label in labels}
        rows.append({"true": reference_label, **row_counts})
    return Table(rows)
