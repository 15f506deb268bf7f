"""Audio fingerprints that are stable under lossy encoding, resampling, gain and trimming.

A fingerprint has one 32-bit word per frame. Each bit is the sign of the change, over time, of the
log energy ratio of two adjacent frequency bands (Haitsma and Kalker, 2002).
"""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from ..types.signals import Array, Seconds

SAMPLE_RATE = 8000
N_FFT = 1024
HOP_LENGTH = 128
FRAME_SECONDS: Seconds = HOP_LENGTH / SAMPLE_RATE
CHUNK_LENGTH = 30 * SAMPLE_RATE
# Without a `norm`, NumPy's FFT converts to float64 and is much slower. The window undoes its gain.
WINDOW = (np.hanning(N_FFT) * N_FFT**0.5).astype(np.float32)
WORD_BITS = 32
# FFT bin indices of 33 bands from 250 Hz to 3 kHz, the range that telephone codecs keep.
BAND_EDGES = np.geomspace(32, 384, WORD_BITS + 2).round().astype(int)
DIFFERENCE_FRAME_COUNT = 4

# The word of a frame that is quiet or stationary. The bits of such a frame are codec noise, or are
# equal in unrelated recordings.
INACTIVE = 0
DYNAMIC_RANGE_DB = 30.0
BAND_FLOOR_DB = 50.0
MIN_MEDIAN_CHANGE_DB = 0.5

MIN_ACTIVE_FRAME_COUNT = 40
# Sentences of one GRID speaker differ in at least 0.33, and a 16 kb/s AAC copy in at most 0.21.
MAX_BIT_ERROR_RATE = 0.25
# A word has one search key for each rotation: the low bits of the rotated word.
KEY_ROTATIONS = (0, 8, 16, 24)
MIN_KEY_BITS = 20
MAX_KEY_BITS = 28
MIN_VOTE_COUNT = 3
# A key that occurs more often than this in the index does not identify a recording.
MAX_KEY_COUNT = 64


class Alignment(NamedTuple):
    """The query's audio from `start` to `end` equals that of a reference, `offset` later."""

    reference_index: int
    start: Seconds
    end: Seconds
    offset: Seconds


def compute_fingerprint(path: Path) -> Array:
    """Return the uint32 word of each frame of the default audio track of `path`.

    Raises:
        MediaError: If the file has no decodable audio.
    """
    energies = np.concatenate(list(_compute_band_energies(path)))
    if len(energies) <= DIFFERENCE_FRAME_COUNT:
        return np.zeros(0, np.uint32)
    frame_energies = energies.sum(axis=1)
    floor = frame_energies[:, None] * 10 ** (-BAND_FLOOR_DB / 10) + 1e-12
    ratios_db = np.diff(10 * np.log10(energies + floor), axis=1)
    changes_db = ratios_db[DIFFERENCE_FRAME_COUNT:] - ratios_db[:-DIFFERENCE_FRAME_COUNT]
    words = np.packbits(changes_db > 0, axis=1, bitorder="little").view("<u4")[:, 0]

    is_loud = frame_energies > np.quantile(frame_energies, 0.95) * 10 ** (-DYNAMIC_RANGE_DB / 10)
    is_active = is_loud[DIFFERENCE_FRAME_COUNT:] & is_loud[:-DIFFERENCE_FRAME_COUNT]
    is_active &= np.median(np.abs(changes_db), axis=1) > MIN_MEDIAN_CHANGE_DB
    words[~is_active] = INACTIVE
    return words


def _compute_band_energies(path: Path) -> Iterator[Array]:
    """Yield (frames, bands) arrays, one for each chunk of the audio."""
    from .audio_reader import decode_audio

    pending: list[Array] = [np.zeros(0, np.float32)]
    sample_count = 0
    for channels in decode_audio(path, SAMPLE_RATE):
        pending.append(channels.mean(axis=0))
        sample_count += channels.shape[1]
        if sample_count >= CHUNK_LENGTH:
            samples = np.concatenate(pending)
            energies = _analyze_frames(samples)
            yield energies
            pending = [samples[len(energies) * HOP_LENGTH :]]
            sample_count = len(pending[0])
    yield _analyze_frames(np.concatenate(pending))


def _analyze_frames(samples: Array) -> Array:
    if len(samples) < N_FFT:
        return np.zeros((0, len(BAND_EDGES) - 1), np.float32)
    frames = sliding_window_view(samples, N_FFT)[::HOP_LENGTH]
    spectra = np.fft.rfft(frames * WINDOW, norm="ortho")[:, : BAND_EDGES[-1]]
    return np.add.reduceat(spectra.real**2 + spectra.imag**2, BAND_EDGES[:-1], axis=1)


def compute_bit_error_rate(query: Array, reference: Array, frame_offset: int) -> float:
    """Compare `query[n]` with `reference[n + frame_offset]` over all frames that both have.

    The result is 0.5, the rate of unrelated audio, if too few frames are active in both. It covers
    the whole overlap, so recordings that only share an opening jingle do not match.
    """
    first = max(0, -frame_offset)
    last = min(len(query), len(reference) - frame_offset)
    query = query[first:last]
    reference = reference[first + frame_offset : last + frame_offset]
    is_active = (query != INACTIVE) & (reference != INACTIVE)
    active_count = np.count_nonzero(is_active)
    # An excerpt has its own loudness threshold, so one side may have more active frames.
    expected_count = min(np.count_nonzero(query), np.count_nonzero(reference))
    if active_count < max(MIN_ACTIVE_FRAME_COUNT, expected_count / 2):
        return 0.5
    error_count = np.bitwise_count(query[is_active] ^ reference[is_active]).sum()
    return float(error_count / (WORD_BITS * active_count))


def _extract_keys(fingerprint: Array, bit_count: int) -> tuple[Array, Array]:
    """Return the search keys of the active frames, and the frame index of each key."""
    frame_indices = np.flatnonzero(fingerprint).astype(np.int32)
    words = fingerprint[frame_indices]
    keys = []
    for index, rotation in enumerate(KEY_ROTATIONS):
        rotated = (words >> rotation) | (words << (-rotation % WORD_BITS))
        keys.append(rotated & ((1 << bit_count) - 1) | (index << bit_count))
    return np.concatenate(keys), np.tile(frame_indices, len(KEY_ROTATIONS))


class FingerprintIndex:
    """An inverted index of reference fingerprints, so that a search compares few pairs."""

    def __init__(self, references: Sequence[Array]) -> None:
        self._references = references
        # Short keys survive more bit errors. Their length grows with the index, so that the number
        # of chance hits for each query key stays constant.
        frame_count = sum(int(np.count_nonzero(reference)) for reference in references)
        self._key_bits = min(max(frame_count.bit_length() + 1, MIN_KEY_BITS), MAX_KEY_BITS)
        # The empty array gives the concatenations their types if there is no reference.
        references = [*references, np.zeros(0, np.uint32)]
        extracted = [_extract_keys(reference, self._key_bits) for reference in references]
        keys, frame_indices = zip(*extracted, strict=True)
        key_counts = [len(reference_keys) for reference_keys in keys]
        reference_indices = np.repeat(np.arange(len(references), dtype=np.int32), key_counts)
        all_keys = np.concatenate(keys)
        order = np.argsort(all_keys)
        self._keys = all_keys[order]
        self._frame_indices = np.concatenate(frame_indices)[order]
        self._reference_indices = reference_indices[order]

    def search(self, query: Array) -> list[Alignment]:
        """Return the best alignment with each reference that has the same audio as `query`."""
        best: dict[int, tuple[float, int]] = {}
        for reference_index, frame_offset in self._find_candidates(query):
            reference = self._references[reference_index]
            error_rate = compute_bit_error_rate(query, reference, frame_offset)
            if error_rate <= best.get(reference_index, (MAX_BIT_ERROR_RATE, 0))[0]:
                best[reference_index] = (error_rate, frame_offset)

        alignments = []
        padding = DIFFERENCE_FRAME_COUNT + N_FFT // HOP_LENGTH
        for reference_index, (_, frame_offset) in best.items():
            first = max(0, -frame_offset)
            last = min(len(query), len(self._references[reference_index]) - frame_offset) + padding
            start, end, offset = (FRAME_SECONDS * count for count in (first, last, frame_offset))
            alignments.append(Alignment(reference_index, start, end, offset))
        return alignments

    def _find_candidates(self, query: Array) -> Iterator[tuple[int, int]]:
        """Yield each (reference index, frame offset) at which enough keys are equal."""
        keys, frame_indices = _extract_keys(query, self._key_bits)
        firsts = np.searchsorted(self._keys, keys, side="left")
        counts = np.searchsorted(self._keys, keys, side="right") - firsts
        counts[counts > MAX_KEY_COUNT] = 0
        hits = np.repeat(firsts - (np.cumsum(counts) - counts), counts) + np.arange(counts.sum())
        offsets = self._frame_indices[hits] - np.repeat(frame_indices, counts)
        # One integer for each pair, because np.unique is slow on rows.
        pairs = (self._reference_indices[hits].astype(np.int64) << 32) + offsets + len(query)
        pairs, vote_counts = np.unique(pairs, return_counts=True)
        # An offset that is no multiple of the hop length divides its votes between two frames.
        are_adjacent = np.diff(pairs) == 1
        totals = vote_counts.copy()
        totals[1:] += vote_counts[:-1] * are_adjacent
        totals[:-1] += vote_counts[1:] * are_adjacent
        for pair in pairs[totals >= MIN_VOTE_COUNT].tolist():
            yield pair >> 32, (pair & 0xFFFFFFFF) - len(query)
