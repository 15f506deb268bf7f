import numpy as np
import pytest
from scipy.ndimage import uniform_filter1d

from avflow import Audio, AvflowError, Features, node
from avflow.execution.chunking import call_in_chunks
from avflow.plugin.nodes import Node


def test_chunked_result_equals_unchunked_result():
    durations = []

    @node(context=1)
    def smooth(audio: Audio, level: Features) -> Audio:
        durations.append(audio.duration)
        gains = level.at(audio.times)
        return Audio(uniform_filter1d(audio.samples * gains, 101), audio.rate, audio.start)

    rng = np.random.default_rng(0)
    inputs = {
        "audio": Audio(rng.normal(size=40_037), 100),
        "level": Features(rng.random(10_009), 25),
    }
    joined = call_in_chunks(Node("test.smooth", smooth), smooth, inputs)
    assert max(durations) < 100
    assert np.allclose(joined.samples, smooth(**inputs).samples, atol=1e-4)


def test_input_longer_than_limit_is_rejected():
    @node(longest=10)
    def count(audio: Audio) -> int:
        return 0

    with pytest.raises(AvflowError, match=r"lasts 11 s, and 'test\.count' accepts 10 s"):
        call_in_chunks(Node("test.count", count), count, {"audio": Audio(np.zeros(1100), 100)})
