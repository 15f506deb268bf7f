"""Encode audio with the source stream's codec and settings, where the container allows it."""

import io
from collections.abc import Iterator
from contextlib import suppress
from fractions import Fraction
from typing import Any

import av
import numpy as np

from ..types.signals import Array, Audio

ENCODER_BY_CODEC = {"opus": "libopus", "vorbis": "libopus", "mp3": "libmp3lame"}
# Bits per second and channel at which a second lossy encoding is inaudible.
MIN_CHANNEL_BIT_RATES = {"aac": 96_000, "libopus": 80_000, "libmp3lame": 128_000}
# The number of priming samples that each encoder inserts before the audio.
PRIMING_LENGTHS = {"aac": 1024, "ac3": 256, "eac3": 256, "libmp3lame": 1105, "mp2": 481}
FORMATS_THAT_SKIP_PRIMING = ("3gp", "ipod", "mov", "mp3", "mp4")
# Below 32 kHz, FFmpeg's MP3 header understates the priming by this many samples.
MP3_UNDECLARED_PRIMING_LENGTH = 529
PREVIEW_SAMPLE_RATE = 16000
PREVIEW_BIT_RATE = 48_000


def is_float_pcm(stream: Any) -> bool:
    """Return whether the samples of the PyAV `stream` may exceed full scale."""
    return bool(stream.cctx.name.startswith("pcm_f"))


def add_audio_stream(
    container: Any, source_stream: Any, sample_rate: int, channel_count: int, is_float: bool = False
) -> Any:
    """Add a stream to the output `container`, and return it.

    Args:
        container: A PyAV output container.
        source_stream: The input stream whose codec, sample format and bit rate are preferred.
        sample_rate: In Hz. If the encoder lacks it, the next higher rate is used, or its highest.
        channel_count: The number of channels.
        is_float: Encode float PCM, whatever the source's codec.
    """
    source = source_stream.cctx
    encoder_name = "pcm_f32le" if is_float else _select_encoder(container, source_stream)
    codec: Any = av.Codec(encoder_name, "w")
    encoder_rate = min(
        codec.audio_rates or [sample_rate],
        key=lambda rate: (rate < sample_rate, abs(rate - sample_rate)),
    )
    keeps_layout = channel_count == source.channels and source.layout.channels[0].name != "NONE"
    layout = source.layout if keeps_layout else f"{channel_count}c"
    # PyAV's LAME fails at most constant bit rates.
    options = {"abr": "1"} if encoder_name == "libmp3lame" else {}
    stream = container.add_stream(encoder_name, rate=encoder_rate, layout=layout, options=options)

    formats = [sample_format.name for sample_format in codec.audio_formats]
    stream.cctx.format = source.format.name if source.format.name in formats else formats[0]
    bit_rate = MIN_CHANNEL_BIT_RATES.get(encoder_name, 0) * channel_count
    if codec.canonical_name == source.codec.canonical_name:
        bit_rate = max(bit_rate, source.bit_rate or 0)
    if bit_rate:
        stream.cctx.bit_rate = bit_rate
    return stream


def _select_encoder(container: Any, source_stream: Any) -> str:
    """Return the encoder of the source's codec, or else the container's default."""
    format_name = container.format.name
    codec_name = source_stream.cctx.codec.canonical_name
    encoder_name = ENCODER_BY_CODEC.get(codec_name, codec_name)
    is_same_format = format_name == source_stream.container.format.name
    is_usable = is_same_format or encoder_name in container.supported_codecs
    if format_name in ("wav", "aiff") and not encoder_name.startswith("pcm"):
        is_usable = False
    # Not every player skips priming samples in Matroska, and all of them play FLAC.
    if format_name == "matroska" and encoder_name in PRIMING_LENGTHS:
        is_usable = False
    if is_usable and _has_stable_encoder(encoder_name):
        return encoder_name
    default_codec = "flac" if format_name == "matroska" else container.default_audio_codec
    return ENCODER_BY_CODEC.get(default_codec, default_codec)


def _has_stable_encoder(name: str) -> bool:
    with suppress(ValueError):
        return not av.Codec(name, "w").experimental
    return False


def encode_audio(
    stream: Any, buffers: Iterator[Array], sample_rate: int, start_index: int = 0
) -> Iterator[Any]:
    """Yield packets whose decoded audio is not delayed by the encoder's priming.

    Args:
        stream: The PyAV output stream.
        buffers: Consecutive (channels, time) arrays, from time 0.
        sample_rate: The rate of `buffers`, in Hz.
        start_index: Samples before this index are dropped. The others keep their timestamps.
    """
    format_name = stream.container.format.name
    if format_name not in FORMATS_THAT_SKIP_PRIMING:
        # The priming samples replace the first samples of the audio.
        start_index += PRIMING_LENGTHS.get(stream.cctx.name, 0) * sample_rate // stream.cctx.rate
    timestamp_offset = 0
    if format_name == "mp3" and stream.cctx.rate < 32000:
        timestamp_offset = MP3_UNDECLARED_PRIMING_LENGTH * sample_rate // stream.cctx.rate
        start_index = timestamp_offset

    position = 0
    for buffer in buffers:
        samples = buffer[:, max(0, start_index - position) :]
        position += buffer.shape[1]
        if not samples.size:
            continue
        if not is_float_pcm(stream):
            samples = samples.clip(-1, 1)
        frame = create_audio_frame(samples, stream.cctx.layout, sample_rate)
        frame.pts = position - samples.shape[1] - timestamp_offset
        yield from stream.encode(frame)
    yield from stream.encode(None)


def create_audio_frame(samples: Array, layout: Any, sample_rate: int) -> Any:
    """Return a PyAV frame of (channels, time) `samples`. Its `pts` unit is one sample."""
    interleaved = np.ascontiguousarray(samples.T, np.float32).reshape(1, -1)
    frame = av.AudioFrame.from_ndarray(interleaved, format="flt", layout=layout)
    frame.sample_rate = sample_rate
    frame.time_base = Fraction(1, sample_rate)
    return frame


def as_mp3(audio: Audio) -> bytes:
    """Return an MP3 file that is small enough to embed in a web page."""
    samples = audio.resample(PREVIEW_SAMPLE_RATE).samples
    samples = samples / max(1, np.abs(samples).max())
    file = io.BytesIO()
    with av.open(file, "w", format="mp3") as container:
        stream: Any = container.add_stream("libmp3lame", rate=PREVIEW_SAMPLE_RATE, layout="mono")
        stream.cctx.bit_rate = PREVIEW_BIT_RATE
        frame = create_audio_frame(samples[None], "mono", PREVIEW_SAMPLE_RATE)
        container.mux([*stream.encode(frame), *stream.encode(None)])
    return file.getvalue()
