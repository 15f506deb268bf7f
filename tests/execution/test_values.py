import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays
from scipy.signal import ShortTimeFFT

from avflow import Audio, Features, Labels, Stft
from avflow.plugin.codec import Serializer
from avflow.plugin.registry import Registry
from avflow.storage.files import escape_file_name

SERIALIZER = Serializer(Registry())
PLAIN_VALUES = st.recursive(
    st.none()
    | st.booleans()
    | st.integers()
    | st.floats(allow_nan=False)
    | st.text()
    | st.binary(),
    lambda inner: (
        st.lists(inner)
        | st.tuples(inner, inner)
        | st.dictionaries(st.text() | st.integers(), inner)
    ),
)


@given(PLAIN_VALUES)
def test_plain_value_round_trips(value):
    assert repr(SERIALIZER.decode(SERIALIZER.encode(value))) == repr(value)


@given(
    arrays.arrays(
        arrays.scalar_dtypes().filter(lambda d: d.kind in "biufc"),
        arrays.array_shapes(min_dims=0, min_side=0),
    )
)
def test_array_round_trips(array):
    loaded = SERIALIZER.decode(SERIALIZER.encode([b"x", array.T]))[1]
    assert loaded.dtype == array.dtype
    np.testing.assert_array_equal(loaded, array.T)


def test_serializer_rejects_objects_and_unknown_type_names():
    with pytest.raises(TypeError, match="cannot be stored"):
        SERIALIZER.encode(np.array([object()]))
    with pytest.raises(Exception, match="no plugin 'os'"):
        SERIALIZER.decode(b'{"object":["os.system","echo"]}')


@given(st.integers(1, 3000), st.sampled_from([(512, 128), (480, 160), (640, 320)]))
def test_stft_inverse_recovers_samples(length, shape):
    samples, stft = np.random.default_rng(length).normal(size=length), Stft(*shape)
    assert np.allclose(stft.inverse(stft.forward(samples), length), samples, atol=1e-5)


def test_stft_matches_scipy():
    samples, stft = np.random.default_rng(0).normal(size=2048), Stft(512, 128)
    expected = ShortTimeFFT(stft.window, 128, 1, phase_shift=None).stft(samples, 0, 17)
    assert np.allclose(stft.forward(samples), expected.T, atol=1e-4)


def test_signals_of_different_rates_align_by_time():
    slow = Features(1 + (np.arange(50) + 0.5) / 25, 25, start=1)
    fast = Features(np.zeros(100), 100, start=1.5)
    assert np.allclose(slow.at(fast.times), fast.times)
    assert Labels([("a", 0, 2), ("b", 2, 3)]).at(fast.times).tolist() == ["a"] * 50 + ["b"] * 50


@pytest.mark.parametrize("rate", [8000, 44100, 96000])
def test_resample_preserves_phase_of_tone(rate):
    def create_tone(sample_rate):
        return np.sin(2 * np.pi * 440 * np.arange(sample_rate) / sample_rate)

    resampled = Audio(create_tone(16000), 16000).resample(rate).samples
    assert np.abs(resampled - create_tone(rate))[200:-200].max() < 0.01


@given(st.text(), st.text())
def test_escaped_file_names_are_distinct_single_components(text, other_text):
    name = escape_file_name(text)
    assert not {"/", "\\", "\0"} & set(name)
    assert not name.startswith(".")
    assert (name == escape_file_name(other_text)) == (text == other_text)
