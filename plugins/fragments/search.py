"""The joint search over words and fragment labels.

`numbers` (time, channels) holds each cell's fragment number, or 0 for an unassigned cell.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from avflow import Array, AvflowError, Network

from ..common.hmm_search import TOO_SHORT_MESSAGE
from .tokens import PRUNED, pass_tokens, trace_back


@dataclass(frozen=True)
class Hypothesis:
    """A path through the network, with a label for each fragment."""

    model_index: int
    """The index of the model with the highest score."""
    nodes: Array
    """(time,): the emitting node at each frame."""
    word_starts: Array
    """(time,): whether a word starts at each frame."""
    is_target: Array
    """Whether each fragment belongs to the target speaker, indexed by its number."""


class Observations(NamedTuple):
    """The inputs from which the search computes likelihoods."""

    cells: Array
    """The result of `pack_cells`."""
    component_weights: Array
    """(time or 1, states, components)"""
    video_scores: Array
    """(time, video states): log scores."""
    node_states: Array
    """(emitting nodes, 2): each node's state in the audio model and in `video_scores`."""


def find_fragment_extents(numbers: Array) -> tuple[Array, Array]:
    """Return each fragment's first and last frame, indexed by its number.

    A fragment is active from its first frame to its last, including any gaps.
    """
    first_frames = np.full(numbers.max() + 1, len(numbers))
    last_frames = np.full(numbers.max() + 1, -1)
    frames, channels = np.nonzero(numbers)
    np.minimum.at(first_frames, numbers[frames, channels], frames)
    np.maximum.at(last_frames, numbers[frames, channels], frames)
    return first_frames, last_frames


def limit_active_fragments(numbers: Array, max_active_count: int) -> Array:
    """Set the smallest fragments to 0, so that at most `max_active_count` are active in a frame."""
    first_frames, last_frames = find_fragment_extents(numbers)
    active_counts = np.zeros(len(numbers), int)
    is_retained = np.zeros(len(first_frames), bool)
    sizes = np.bincount(numbers.ravel())
    for number in np.argsort(-sizes, kind="stable"):
        overlap_counts = active_counts[first_frames[number] : last_frames[number] + 1]
        if len(overlap_counts) and overlap_counts.max() < max_active_count:
            overlap_counts += 1
            is_retained[number] = True
    return numbers * is_retained[numbers]


def find_best_hypothesis(
    network: Network,
    numbers: Array,
    observations: Observations,
    models: list[Array],
    beam: float,
    video_factor: float = 1.0,
) -> Hypothesis:
    """Return the best hypothesis under any of `models`, which are results of `pack_model`.

    When the models' best paths are compared, their video scores are multiplied by `video_factor`.
    If that is 1, the models share one beam. If the beam prunes every complete sentence, the search
    is repeated exactly.

    Raises:
        AvflowError: If no path reaches a final junction.
    """
    first_frames, last_frames = find_fragment_extents(numbers)
    frames = np.arange(len(numbers))[:, None]
    # In each frame, the active fragments take the bits of a labeling in the order of their onsets.
    onset_order = np.argsort(first_frames, kind="stable")
    onset_order = onset_order[onset_order > 0]
    is_active = (first_frames[onset_order] <= frames) & (frames <= last_frames[onset_order])
    active_counts = is_active.sum(axis=1)
    bit_indices = (is_active.cumsum(axis=1) - 1).clip(0)
    bits_by_number = np.empty((len(numbers), len(first_frames)), np.uint32)
    bits_by_number[:, onset_order] = bit_indices
    bits_by_number[:, 0] = active_counts
    channel_bits = np.take_along_axis(bits_by_number, numbers, axis=1)
    ending_masks = ((last_frames[onset_order] == frames) << bit_indices).sum(axis=1)

    schedule = (channel_bits, active_counts, ending_masks)
    best_frame_scores = np.full(len(numbers), -np.inf)
    best_score, model_index, path = -np.inf, 0, None
    for index, model in enumerate(models):
        if video_factor != 1:
            best_frame_scores[:] = -np.inf
        tokens, token_offsets = pass_tokens(
            network.arcs, network.start(), schedule, observations, model, best_frame_scores, beam
        )
        final_offsets = token_offsets[-1, network.finals]
        if (final_offsets == PRUNED).all():
            continue
        final_scores = np.where(final_offsets == PRUNED, -np.inf, tokens[final_offsets])
        final_node = int(network.finals[final_scores.argmax()])
        model_path = trace_back(
            network.arcs, schedule, observations, model, tokens, token_offsets, final_node
        )
        video_states = observations.node_states[model_path[:, 0], 1]
        video_score = observations.video_scores[frames[:, 0], video_states].sum()
        score = final_scores.max() + (video_factor - 1) * video_score
        if score > best_score:
            best_score, model_index, path = score, index, model_path
    if path is None:
        if np.isinf(beam):
            raise AvflowError(TOO_SHORT_MESSAGE)
        return find_best_hypothesis(network, numbers, observations, models, np.inf, video_factor)

    nodes, labelings, word_starts = path.T
    is_bit_set = (labelings[:, None] >> bit_indices) & 1 > 0
    is_target = np.zeros(len(first_frames), bool)
    is_target[onset_order] = (is_active & is_bit_set).any(axis=0)
    return Hypothesis(model_index, nodes, word_starts > 0, is_target)
