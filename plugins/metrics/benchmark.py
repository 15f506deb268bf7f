"""The scores that papers on enhancement and separation report, for one source or several."""

from statistics import fmean
from typing import Annotated

import numpy as np
import scipy

from avflow import Audio, Requires, Video, node

from . import mos
from .audio import quality, sdr, si_sdr, subtract_scores

type Scores = dict[str, float | None]
DnsmosOption = Annotated[bool, Requires("avflow[dnsmos]")]


@node(stage="metric", better="higher")
def enhancement(
    estimate: Audio, reference: Audio, mixture: Audio, *, dnsmos: DnsmosOption = False
) -> Scores:
    """SI-SDR and SDR, each with its improvement over the mixture, PESQ, STOI and ESTOI.

    dnsmos: also compute `metrics.dnsmos`, which takes much longer than the others.
    """
    quality_scores = quality(estimate, reference)
    estimate_si_sdr = quality_scores["si_sdr"]
    estimate_sdr = sdr(estimate, reference)
    scores = {
        "si_sdr": estimate_si_sdr,
        "si_sdr_improvement": subtract_scores(estimate_si_sdr, si_sdr(mixture, reference)),
        "sdr": estimate_sdr,
        "sdr_improvement": subtract_scores(estimate_sdr, sdr(mixture, reference)),
    }
    return {**scores, **quality_scores, **(mos.dnsmos(estimate) if dnsmos else {})}  # type: ignore[dict-item]


@node(stage="metric", better="higher")
def source_separation(
    estimate: list[Audio],
    reference: list[Audio],
    mixture: Audio,
    mouths: list[Video] | None = None,
    *,
    dnsmos: DnsmosOption = False,
) -> Scores:
    """Average `metrics.enhancement` over the sources, in the permutation with the best SI-SDR.

    Surplus estimates are ignored. If there are `mouths`, `ordered_si_sdr_improvement` pairs the
    sources in the given order, as papers do for a system that extracts a speaker by their lips.
    """
    if len(estimate) < len(reference):
        raise ValueError(
            f"'estimate' must have at least {len(reference)} sources, got {len(estimate)}"
        )
    # Of shape (references, estimates). A silent reference has no score, and matches any estimate.
    pairwise_scores = [[si_sdr(signal, source) for signal in estimate] for source in reference]
    _, estimate_indices = scipy.optimize.linear_sum_assignment(
        np.nan_to_num(np.array(pairwise_scores, float)), maximize=True
    )
    source_scores = []
    for source_index, source in enumerate(reference):
        matched_estimate = estimate[estimate_indices[source_index]]
        scores = enhancement(matched_estimate, source, mixture, dnsmos=dnsmos)
        if mouths:
            scores["ordered_si_sdr_improvement"] = subtract_scores(
                pairwise_scores[source_index][source_index], si_sdr(mixture, source)
            )
        source_scores.append(scores)
    return {name: _average_score(source_scores, name) for name in source_scores[0]}


def _average_score(source_scores: list[Scores], name: str) -> float | None:
    values = [scores[name] for scores in source_scores]
    defined_values = [value for value in values if value is not None]
    return fmean(defined_values) if defined_values else None
