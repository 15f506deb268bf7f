"""Normalize loudness (ITU-R BS.1770) without clipping, with FFmpeg's meter and limiter."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from fractions import Fraction
from itertools import chain
from typing import Any

import av
from av.filter import Graph

from ..support.notes import NoteCallback
from ..types.signals import Array
from .audio_encoder import create_audio_frame

# The -1.5 dBFS limit leaves headroom for inter-sample peaks and lossy encoding.
MAX_NORMALIZED_AMPLITUDE = 0.84
SILENCE_LUFS = -70.0
TOLERANCE_LU = 0.2
MAX_ITERATION_COUNT = 5
MIN_SLOPE = 0.2


def normalize_loudness(
    read_buffers: Callable[[], Iterator[Array]],
    sample_rate: int,
    target_lufs: float,
    on_note: NoteCallback,
) -> Iterator[Array]:
    """Return the audio's (channels, time) buffers after a constant gain and a peak limiter.

    Args:
        read_buffers: Returns the audio from its start. It is called once for each pass.
        sample_rate: In Hz.
        target_lufs: The integrated loudness to reach.
        on_note: Receives a message if the target cannot be reached.
    """

    def apply_gain(gain_db: float) -> Iterator[Array]:
        amplified = (buffer * 10 ** (gain_db / 20) for buffer in read_buffers())
        return limit_peaks(amplified, sample_rate, MAX_NORMALIZED_AMPLITUDE)

    lufs = measure_loudness(read_buffers(), sample_rate)
    if lufs <= SILENCE_LUFS:
        on_note("the audio is too quiet or too short to measure its loudness, so it is unchanged")
        return read_buffers()

    # The limiter makes loudness a nonlinear function of gain, so the secant method solves for it.
    gain_db = 0.0
    slope = 1.0
    for _ in range(MAX_ITERATION_COUNT):
        previous_lufs = lufs
        step_db = (target_lufs - lufs) / slope
        gain_db += step_db
        lufs = measure_loudness(apply_gain(gain_db), sample_rate)
        if abs(lufs - target_lufs) < TOLERANCE_LU:
            break
        slope = min(1, max(MIN_SLOPE, (lufs - previous_lufs) / step_db))
    else:
        on_note(f"the loudness reaches {lufs:.1f} LUFS without clipping")
    return apply_gain(gain_db)


def limit_peaks(
    buffers: Iterator[Array], sample_rate: int, max_amplitude: float
) -> Iterator[Array]:
    """Yield (channels, time) `buffers` after a limiter that adds no delay."""
    options = f"limit={max_amplitude}:level=0:latency=1"
    for frame in _apply_filter(buffers, sample_rate, "alimiter", options):
        yield frame.to_ndarray().reshape(frame.samples, -1).T


def measure_loudness(buffers: Iterator[Array], sample_rate: int) -> float:
    """Return the integrated loudness of consecutive (channels, time) `buffers`, in LUFS."""
    lufs = SILENCE_LUFS
    for frame in _apply_filter(buffers, sample_rate, "ebur128", "metadata=1"):
        lufs = float(frame.metadata.get("lavfi.r128.I", lufs))
    return lufs


def _apply_filter(
    buffers: Iterator[Array], sample_rate: int, filter_name: str, options: str
) -> Iterator[Any]:
    """Yield the PyAV frames that an FFmpeg audio filter makes of `buffers`."""
    first_buffer = next(buffers)
    layout = av.AudioLayout(f"{len(first_buffer)}c")
    graph = Graph()
    source = graph.add_abuffer(
        sample_rate=sample_rate,
        format="flt",
        layout=layout.name,
        time_base=Fraction(1, sample_rate),
    )
    filters = graph.add(filter_name, options), graph.add("aformat", "flt"), graph.add("abuffersink")
    graph.link_nodes(source, *filters).configure()

    def push_frame(frame: Any) -> Iterator[Any]:
        graph.push(frame)
        with suppress(BlockingIOError, EOFError):
            while True:
                yield graph.pull()

    position = 0
    for buffer in chain([first_buffer], buffers):
        frame = create_audio_frame(buffer, layout, sample_rate)
        frame.pts = position
        position += frame.samples
        yield from push_frame(frame)
    yield from push_frame(None)
