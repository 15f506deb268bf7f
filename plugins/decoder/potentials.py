"""The viseme paper's graphical model: its pairwise potential (equation 6), and decoding."""

from typing import Annotated, Literal

import numpy as np
import scipy
from annotated_types import Gt, Interval

from avflow import Array, Bigram, Decoding, Features, Labels, node

from ..common.chains import PAPER_SLOPE, compute_chain_marginals, find_best_chain_path

EPSILON = 1e-9
MAX_DURATION_SECONDS = 6 * 3600
# Without a face, silence gets this potential and other labels get 1, to prevent insertions.
NO_FACE_SILENCE_POTENTIAL = 1.5


def reorder_bigram(bigram: Bigram, names: tuple[str, ...]) -> Array:
    """Return the joint probabilities (names, names) of `bigram`, with a zero diagonal.

    A label that is not in `bigram` gets the probability of its rarest pair.
    """
    nonzero = bigram.joint[bigram.joint > 0]
    default_probability = nonzero.min() if nonzero.size else 1
    padded = np.pad(bigram.joint, (0, 1), constant_values=default_probability)
    indices = [bigram.names.index(name) if name in bigram.names else -1 for name in names]
    joint = padded[np.ix_(indices, indices)] * (1 - np.eye(len(names)))
    return joint / max(joint.sum(), EPSILON)


def compute_literal_potentials(boundary_probabilities: Array, joint: Array, c: float) -> Array:
    """Evaluate equations 5 and 6 as printed.

    Args:
        boundary_probabilities: (transitions,). Their logits stand for the boundary SVM's scores.
        joint: (labels, labels): the bigram's joint probabilities.
        c: The weight of the boundary term. The bigram's is `1 - c`.

    Returns:
        (transitions, labels, labels).
    """
    boundary_logits = scipy.special.logit(boundary_probabilities)[:, None, None]
    activations = scipy.special.expit(boundary_logits - PAPER_SLOPE * joint)
    return np.where(np.eye(len(joint)), 1 - activations, c * activations + (1 - c) * joint)


def compute_transition_matrices(boundary_probabilities: Array, joint: Array, c: float) -> Array:
    """Return Markov transition matrices, in which the label changes only at a boundary.

    The next label is uniform with probability `c`, and otherwise follows the bigram. The shapes are
    those of `compute_literal_potentials`.
    """
    conditional = joint / np.maximum(joint.sum(axis=1, keepdims=True), EPSILON)
    next_label_probabilities = c / max(1, len(joint) - 1) + (1 - c) * conditional
    change = boundary_probabilities[:, None, None]
    return np.where(np.eye(len(joint)), 1 - change, change * next_label_probabilities)


@node(stage="decoder", longest=MAX_DURATION_SECONDS)
def chain(
    scores: Features,
    boundaries: Features,
    lm: Bigram,
    confidence: Features | None = None,
    *,
    potential: Literal["normalised", "literal"] = "literal",
    inference: Literal["sum-product", "max-product"] = "sum-product",
    c: Annotated[float, Interval(ge=0, le=1)] = 0.76,
    weight: Annotated[float, Gt(0)] = 4.0,
) -> Decoding:
    """Decode segments and posteriors from frame scores, boundary probabilities and a bigram.

    Args:
        scores: (time, labels): label probabilities, with `names`.
        boundaries: (time,): the probability that the label differs from the previous frame's.
        lm: The viseme bigram.
        confidence: (time,): the lip tracker's confidence. Where it is 0, `scores` is ignored.
        potential: `literal` is the paper's equation 6, and `normalised` is a Markov chain.
        inference: `sum-product` takes each frame's most probable label, and `max-product` takes
            the most probable sequence.
        c: The weight of the boundary term. The bigram's is `1 - c`.
        weight: The exponent of `scores`.
    """
    if scores.values.shape[1:] != (len(scores.names),):
        raise ValueError(
            f"'scores' needs a name for each column, got {len(scores.names)} names for the shape "
            f"{scores.values.shape}; use Features(..., names=labels)"
        )
    unary = weight * np.log(np.maximum(scores.values.astype(float), EPSILON))
    silence = Labels.infer_silence(scores.names) or "sil"
    if confidence is not None and silence in scores.names:
        is_silence = np.array(scores.names) == silence
        unary[confidence.at(scores.times) <= 0] = is_silence * np.log(NO_FACE_SILENCE_POTENTIAL)

    boundary_probabilities = boundaries.at(scores.times).reshape(len(scores))
    boundary_probabilities = boundary_probabilities[1:].clip(1e-6, 1 - 1e-6)
    joint = reorder_bigram(lm, scores.names)
    if potential == "literal":
        pairwise = compute_literal_potentials(boundary_probabilities, joint, c)
    else:
        pairwise = compute_transition_matrices(boundary_probabilities, joint, c)
    pairwise = np.log(np.maximum(pairwise, EPSILON))

    posteriors = compute_chain_marginals(unary, pairwise)
    if inference == "sum-product":
        path = posteriors.argmax(axis=1)
    else:
        path = find_best_chain_path(unary, pairwise)
    labels = Labels.from_frames([scores.names[index] for index in path], scores.rate, scores.start)
    return Decoding(labels, scores.with_values(posteriors.astype(np.float32), scores.names))
