"""The control condition that masks words in the video."""

import numpy as np

from avflow import Labels, Segment, Video
from avflow_plugins import words

WORDS = Labels([Segment("sil", 0, 0.4), Segment("at", 0.4, 0.8), Segment("b", 0.8, 1.2)])
FRAMES = np.random.default_rng(0).integers(256, size=(50, 4, 4), dtype=np.uint8)
# The second word, and a margin of 0.13 s on either side.
MASKED_FRAMES = slice(17, 33)


def mask_second_word(frames):
    return words.blank_picture(Video(frames, 25), WORDS, positions=(2,), margin=0.13).frames


def test_masked_video_is_independent_of_word_and_margin():
    changed_frames = FRAMES.copy()
    changed_frames[MASKED_FRAMES] = 255
    assert np.array_equal(mask_second_word(changed_frames), mask_second_word(FRAMES))


def test_masking_leaves_other_frames_unchanged():
    other_frames = np.delete(mask_second_word(FRAMES), MASKED_FRAMES, axis=0)
    assert np.array_equal(other_frames, np.delete(FRAMES, MASKED_FRAMES, axis=0))
