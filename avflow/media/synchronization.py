"""Time-align a separate recorder's audio with a camera's, by cross-correlating the two."""

import math
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
from scipy import fft, ndimage, signal, stats

from ..support.errors import MediaError
from ..support.notes import NoteCallback
from ..types.signals import Array, Seconds
from .audio_reader import BUFFER_SECONDS, SampleReader, compute_frame_powers, read_audio_format
from .lazy import SAMPLE_RATE, open_audio
from .mixing import write_float_wav
from .timeline import read_timeline

# The coarse search matches onset envelopes.
ENVELOPE_FRAME_RATE = 100
COARSE_SEGMENT_SECONDS = 60
COARSE_TOLERANCE: Seconds = 0.1

# The fine search matches waveforms, in windows spread over the recording.
WINDOW_DURATION: Seconds = 2.0
MIN_WINDOW_DURATION: Seconds = 0.5
MAX_WINDOW_COUNT = 60
MAX_DRIFT = 1e-3
MATCH_BAND_HZ = (200, 4000)
OVERSAMPLING_FACTOR = 4
MIN_PEAK_TO_RMS_RATIO = 8.0
MIN_MATCH_COUNT_FOR_DRIFT = 4

SPLINE_CONTEXT_LENGTH = 32
MIN_REPORTED_GAP: Seconds = 0.1


class ClockMapping(NamedTuple):
    """At camera time `t`, the recorder's time is `offset + speed * t`."""

    offset: Seconds
    speed: float


def write_synchronized_audio(
    recorder: Path, camera: Path, track: int, output_path: Path, on_note: NoteCallback
) -> None:
    """Write the recorder's audio on the camera's timeline, as a float WAV file.

    Args:
        recorder: The recorder's file. The output has its sample rate and channels.
        camera: The camera's file. The output has its duration.
        track: The index of the camera's audio track to match.
        output_path: The WAV file to write.
        on_note: Receives the offset, the drift and any time that the recorder missed.

    Raises:
        MediaError: If the two files do not contain the same audio.
    """
    mapping = estimate_clock_mapping(recorder, camera, track)
    order = "before" if mapping.offset > 0 else "after"
    on_note(
        f"{recorder.name} starts {abs(mapping.offset):.3f} s {order} the camera, "
        f"and drifts by {1e6 * (mapping.speed - 1):.0f} parts per million"
    )
    audio_format = read_audio_format(recorder)
    buffers = _resample_to_camera_clock(recorder, camera, track, mapping, on_note)
    write_float_wav(output_path, buffers, audio_format.sample_rate, audio_format.channel_count)


def estimate_clock_mapping(recorder: Path, camera: Path, track: int) -> ClockMapping:
    """Fit a line to the offsets of short windows. See `write_synchronized_audio`."""
    anchor_time, coarse_offset = _estimate_coarse_offset(recorder, camera, track)
    track_range = read_timeline(camera).tracks[track]
    overlap_start = max(track_range.start, -coarse_offset)
    overlap_end = min(track_range.end, read_timeline(recorder).duration - coarse_offset)
    overlap_duration = overlap_end - overlap_start
    window_duration = min(WINDOW_DURATION, overlap_duration)
    window_count = 0
    if window_duration > MIN_WINDOW_DURATION:
        window_count = min(MAX_WINDOW_COUNT, math.ceil(overlap_duration / WINDOW_DURATION))

    times = []
    offsets = []
    for start in np.linspace(overlap_start, overlap_end - window_duration, window_count).round(3):
        max_anchor_distance = abs(start - anchor_time) + COARSE_SEGMENT_SECONDS
        search_radius = COARSE_TOLERANCE + MAX_DRIFT * max_anchor_distance
        search_start = round(max(0, start + coarse_offset - search_radius), 3)
        search_end = start + coarse_offset + window_duration + search_radius
        window = open_audio(camera, start, start + window_duration, track=track).samples
        lag = _estimate_lag(open_audio(recorder, search_start, search_end).samples, window)
        if lag is not None:
            times.append(start + window_duration / 2)
            offsets.append(search_start + lag - start)

    if len(offsets) < max(1, window_count / 5):
        raise MediaError(f"{recorder}: its audio does not match that of {camera.name}")
    if len(offsets) < MIN_MATCH_COUNT_FOR_DRIFT:
        return ClockMapping(float(np.median(offsets)), 1.0)
    line = stats.siegelslopes(offsets, times)
    return ClockMapping(float(line.intercept), 1 + float(line.slope))


def _estimate_coarse_offset(recorder: Path, camera: Path, track: int) -> tuple[Seconds, Seconds]:
    """Return the start of the camera segment whose onsets match best, and its offset."""
    recorder_onsets = _compute_onset_envelope(recorder, None)
    camera_onsets = _compute_onset_envelope(camera, track)
    segment_length = COARSE_SEGMENT_SECONDS * ENVELOPE_FRAME_RATE
    candidates = []
    for start_index in range(0, len(camera_onsets), segment_length):
        segment = camera_onsets[start_index : start_index + segment_length]
        correlation = signal.correlate(recorder_onsets, segment) / (np.linalg.norm(segment) + 1e-20)
        recorder_index = correlation.argmax() - len(segment) + 1
        candidates.append((correlation.max(), start_index, recorder_index - start_index))
    _, start_index, frame_offset = max(candidates)
    return start_index / ENVELOPE_FRAME_RATE, frame_offset / ENVELOPE_FRAME_RATE


def _compute_onset_envelope(path: Path, track: int | None) -> Array:
    """Return the zero-mean, half-wave rectified change of the log power, of shape (frames,)."""
    power = compute_frame_powers(path, ENVELOPE_FRAME_RATE, track).sum(axis=0)
    log_power = np.log(power + 0.01 * power.mean() + 1e-20)
    onsets = np.diff(log_power, prepend=log_power[:1]).clip(0)
    return onsets - onsets.mean()


def _estimate_lag(reference: Array, window: Array) -> Seconds | None:
    """Return the time of `window` within `reference`, or None if there is no distinct peak.

    GCC-PHAT uses only the phase, which rooms and microphones change least.
    """
    n_fft = fft.next_fast_len(len(reference) + len(window))
    cross_spectrum = fft.rfft(reference, n_fft) * fft.rfft(window, n_fft).conj()
    frequencies = fft.rfftfreq(n_fft, 1 / SAMPLE_RATE)
    is_in_band = (MATCH_BAND_HZ[0] < frequencies) & (frequencies < MATCH_BAND_HZ[1])
    cross_spectrum *= is_in_band / (np.abs(cross_spectrum) + 1e-20)
    # The absolute value allows for a microphone with inverted polarity.
    correlation = np.abs(fft.irfft(cross_spectrum, OVERSAMPLING_FACTOR * n_fft))
    if correlation.max() <= MIN_PEAK_TO_RMS_RATIO * np.sqrt(np.mean(correlation**2)):
        return None
    lag = int(correlation.argmax())
    if lag >= OVERSAMPLING_FACTOR * len(reference):
        lag -= len(correlation)
    return lag / (OVERSAMPLING_FACTOR * SAMPLE_RATE)


def _resample_to_camera_clock(
    recorder: Path, camera: Path, track: int, mapping: ClockMapping, on_note: NoteCallback
) -> Iterator[Array]:
    """Yield (channels, time) buffers. The camera's audio fills the time outside the recording."""
    sample_rate = read_audio_format(recorder).sample_rate
    recorder_reader = SampleReader(recorder, sample_rate)
    camera_reader = SampleReader(camera, sample_rate, track)
    recorder_length = read_timeline(recorder).duration * sample_rate
    output_length = round(read_timeline(camera).duration * sample_rate)
    buffer_length = BUFFER_SECONDS * sample_rate
    missing_length = 0
    for start_index in range(0, output_length, buffer_length):
        end_index = min(start_index + buffer_length, output_length)
        positions = mapping.offset * sample_rate + mapping.speed * np.arange(start_index, end_index)
        is_recorded = (positions >= 0) & (positions <= recorder_length - 1)
        buffer = np.zeros((recorder_reader.channel_count, len(positions)), np.float32)
        if not is_recorded.all():
            camera_samples = camera_reader.read(start_index, end_index).mean(axis=0)
            buffer[:, : len(camera_samples)] = camera_samples
            missing_length += int(np.count_nonzero(~is_recorded))
        if is_recorded.any():
            buffer[:, is_recorded] = _interpolate_samples(recorder_reader, positions[is_recorded])
        yield buffer
    missing_duration = missing_length / sample_rate
    if missing_duration > MIN_REPORTED_GAP:
        on_note(
            f"{recorder.name} misses {missing_duration:.1f} s, where the camera's audio is used"
        )


def _interpolate_samples(reader: SampleReader, positions: Array) -> list[Array]:
    """Return each channel's values at the increasing, fractional sample indices `positions`."""
    start_index = max(0, int(positions[0]) - SPLINE_CONTEXT_LENGTH)
    samples = reader.read(start_index, int(positions[-1]) + SPLINE_CONTEXT_LENGTH)
    coordinates = [positions - start_index]
    return [ndimage.map_coordinates(channel, coordinates, order=5) for channel in samples]
