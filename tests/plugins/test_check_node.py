"""The conformance kit's checks of batch independence and of `start`."""

import numpy as np
import pytest

from avflow import Audio, Features, Labels, Lips, Segment, Video, node
from avflow.testing import check_node


def as_frames(audio, scale=1.0):
    samples = audio.samples[: len(audio) // 320 * 320]
    return Features(scale * samples.reshape(-1, 320), 50, audio.start)


@node(stage="front_end", batched=True)
def normalize_by_batch(audio: list[Audio]) -> list[Features]:
    peak = max(np.abs(clip.samples).max() for clip in audio)
    return [as_frames(clip, 1 / peak) for clip in audio]


@node(batched=True)
def average_with_padding(audio: list[Audio]) -> list[float]:
    return [float(np.abs(clip.samples).sum() / max(map(len, audio))) for clip in audio]


@node(batched=True)
def sort_batch(count: list[int]) -> list[int]:
    return sorted(count)


@node(stage="front_end", batched=True)
def round_by_batch(audio: list[Audio]) -> list[Features]:
    return [as_frames(clip, 1 + 1e-7 * len(audio)) for clip in audio]


@node(stage="features")
def drop_start(mouth: Video) -> Features:
    return Features(mouth.frames.mean(axis=2), mouth.rate)


@node
def drop_start_without_stage(audio: Audio) -> Audio:
    return Audio(audio.samples, audio.rate)


@node(stage="lip_tracker")
def drop_start_of_field(video: Video) -> Lips:
    points = Features(np.zeros((len(video), 1, 2)), video.rate, video.start)
    return Lips(video, points, Features(np.ones(len(video)), video.rate))


@node(stage="recogniser")
def drop_start_of_labels(audio: Audio) -> Labels:
    return Labels([Segment("word", 0, audio.duration)])


@node
def embed_utterance(audio: Audio) -> Features:
    return Features(audio.samples[None, :4], 100)


@pytest.mark.parametrize(
    ("target", "inputs"),
    [(normalize_by_batch, None), (average_with_padding, None), (sort_batch, {"count": [2, 1]})],
)
def test_node_that_depends_on_its_batch_is_rejected(target, inputs):
    with pytest.raises(AssertionError, match="depends on the rest of its batch"):
        check_node(target, inputs)


@pytest.mark.parametrize(
    "target", [drop_start, drop_start_without_stage, drop_start_of_field, drop_start_of_labels]
)
def test_node_that_drops_start_is_rejected(target):
    with pytest.raises(AssertionError, match=r"must start at 16\.00 s, got 0\.00 s"):
        check_node(target)


@pytest.mark.parametrize("target", [round_by_batch, embed_utterance])
def test_rounding_and_untimed_result_are_accepted(target):
    assert isinstance(check_node(target), Features)
