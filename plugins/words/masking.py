"""Control conditions that mask words, to measure what their context reveals."""

from typing import Annotated

import numpy as np
from annotated_types import Ge

from avflow import Array, Audio, AvflowError, Labels, Seconds, Video, node

from ..common.words import KEYWORD_POSITIONS, Position


@node
def blank_sound(
    audio: Audio, words: Labels, *, positions: tuple[Position, ...] = KEYWORD_POSITIONS
) -> Audio:
    """Silence the audio during the words at `positions`.

    positions: the words' positions in the sentence, counted from 1.
    """
    is_masked = _compute_word_mask(audio.times, words, positions)
    return Audio(audio.samples * ~is_masked, audio.rate, audio.start)


@node
def blank_picture(
    mouth: Video,
    words: Labels,
    *,
    positions: tuple[Position, ...] = KEYWORD_POSITIONS,
    margin: Annotated[float, Ge(0)] = 0.12,
) -> Video:
    """Replace the frames of the words at `positions` with the mean of the other frames.

    margin: further seconds on either side, since lip movement precedes and follows the audio.
    positions: the words' positions in the sentence, counted from 1.
    """
    is_masked = _compute_word_mask(mouth.times, words, positions, margin)
    frames = mouth.frames.copy()
    frames[is_masked] = 0 if is_masked.all() else frames[~is_masked].mean(axis=0)
    return Video(frames, mouth.rate, mouth.start)


def _compute_word_mask(
    times: Array, words: Labels, positions: tuple[int, ...], padding: Seconds = 0
) -> Array:
    """Return whether each of `times` lies within `padding` of a word at one of `positions`."""
    if not words.end:
        raise AvflowError("input 'words' must have word times, got a transcript without them")
    spoken = [segment for segment in words if segment.label not in words.silences]
    mask = np.zeros(len(times), bool)
    for position, (_, start, end) in enumerate(spoken, 1):
        if position in positions:
            mask |= (start - padding <= times) & (times < end + padding)
    return mask
