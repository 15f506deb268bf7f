"""Builds training mixtures on the training device."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from .network import HOP_LENGTH
from .sampling import (
    SCENE_LENGTH,
    RecordingBank,
    Sampler,
    db_to_gain,
    normalize_rms,
    partition_rows,
)

# A scene gives two examples with the same speakers, from which the embeddings learn.
EXAMPLE_LENGTH = 255 * HOP_LENGTH
# Excerpt lengths and their weights. Resampling to SCENE_LENGTH shifts pitch and formants
# together. The longest excerpts give the pitch of shouts and of small children.
SPEECH_LENGTHS = {
    **dict.fromkeys((147456, 155520, 162000, 168750, 172800), 1.0),
    SCENE_LENGTH: 5.0,
    **dict.fromkeys((189000, 194400, 202500, 216000), 1.0),
    **dict.fromkeys((243000, 270000, 303750, 337500), 0.25),
}
NOISE_LENGTHS = dict.fromkeys((108000, 144000, 162000, SCENE_LENGTH, 202500, 243000, 303750), 1.0)
BACKGROUND_WEIGHTS = {"noise": 0.5, "music": 0.22, "babble": 0.18, "synthetic": 0.1}
MIN_BABBLE_SPEAKERS, MAX_BABBLE_SPEAKERS = 5, 10
FORMANT_N_FFT, FORMANT_CEPSTRUM_COUNT = 512, 28
# Added to a signal-to-noise ratio to switch that noise off.
SILENT_DB = 200


@dataclass(frozen=True)
class TrainingData:
    """Mono float32 recordings at 16 kHz. Each recording of speech holds one speaker."""

    speech: Sequence[np.ndarray]
    noise: Sequence[np.ndarray] = ()
    music: Sequence[np.ndarray] = ()
    rooms: Sequence[np.ndarray] = ()
    target_speech: Sequence[np.ndarray] = ()
    """If given, the first speaker of every scene comes from here, and keeps their voice."""


class Mixer:
    def __init__(self, data: TrainingData, device: str, room_count: int) -> None:
        self.device = device
        self.sampler = Sampler(device)
        self.banks = {
            name: RecordingBank(getattr(data, name), device)
            for name in ("speech", "noise", "music", "target_speech")
            if getattr(data, name)
        }
        self.early_responses = self.sampler.draw_early_responses(room_count)
        self.late_responses = self.sampler.draw_late_responses(room_count, data.rooms)
        self.high_pass = ((self.sampler.frequencies - 48) / 5).sigmoid()
        self.window = torch.hann_window(FORMANT_N_FFT, device=device)

    def read_resampled(
        self, bank: RecordingBank, indices: Tensor, lengths: dict[int, float]
    ) -> tuple[Tensor, Tensor]:
        """Return the spectra of excerpts at random speeds, and each one's speed factor."""
        order = torch.randperm(len(indices), device=self.device)
        groups = indices[order].split(partition_rows(len(indices), list(lengths.values())))
        spectra, speeds = [], []
        for group, length in zip(groups, lengths, strict=True):
            if len(group):
                spectra.append(bank.read_spectra(group, length))
                speeds.append(torch.full_like(group, length)[:, None] / SCENE_LENGTH)
        return torch.cat(spectra)[order.argsort()], torch.cat(speeds)[order.argsort()]

    def warp_formants(self, speech: Tensor, factors: Tensor) -> Tensor:
        """Divide the formant frequencies by `factors`, and keep the pitch."""
        spectra = torch.stft(speech, FORMANT_N_FFT, window=self.window, return_complex=True).mT
        cepstra = torch.fft.irfft((spectra.abs() + 1e-2).log())
        cepstra[..., FORMANT_CEPSTRUM_COUNT : 1 - FORMANT_CEPSTRUM_COUNT] = 0
        envelope = torch.fft.rfft(cepstra).real
        bins = torch.arange(envelope.shape[-1], device=self.device)
        positions = (bins * factors).clamp(max=len(bins) - 1.01)[:, None]
        below = positions.long().expand_as(envelope)
        warped = envelope.gather(2, below).lerp(envelope.gather(2, below + 1), positions.frac())
        gains = (warped - envelope).clamp(-2.5, 2.5).exp()
        warped_spectra = (spectra * gains).mT
        return torch.istft(warped_spectra, FORMANT_N_FFT, window=self.window, length=SCENE_LENGTH)

    def draw_voices(self, indices: Tensor) -> Tensor:
        """Return speech whose pitch and formants are changed, which makes new speakers."""
        spectra, speeds = self.read_resampled(self.banks["speech"], indices, SPEECH_LENGTHS)
        speech = normalize_rms(torch.fft.irfft(spectra))
        rows = torch.randperm(len(indices), device=self.device)[: max(1, len(indices) // 3)]
        factors = self.sampler.draw_uniform(len(rows), 0.88, 1.14) * speeds[rows] ** 0.6
        speech[rows] = self.warp_formants(speech[rows], factors)
        return speech

    def add_channel_effects(self, speech: Tensor) -> Tensor:
        """Apply what belongs to the voice as it was recorded, and so stays in the target."""
        draw, count = self.sampler, len(speech)
        overdriven = torch.tanh(normalize_rms(speech) * draw.draw_uniform(count, 0.2, 0.8))
        speech = torch.where(draw.draw_mask(count, 0.06), overdriven, speech)
        early = draw.draw_rows(self.early_responses, count)
        response = torch.where(draw.draw_mask(count, 0.35), early, 1)
        tail_gain = draw.draw_mask(count, 0.3) * db_to_gain(-draw.draw_uniform(count, 12, 26))
        response = response + tail_gain * draw.draw_rows(self.late_responses, count)
        response = response * draw.draw_equalizer(count, 2.5) * self.high_pass
        speech = normalize_rms(torch.fft.irfft(torch.fft.rfft(speech) * response))

        # Broadcast and phone audio often has a compressed dynamic range.
        envelope = F.avg_pool1d(speech.square()[:, None], 1600, 400, 800)
        envelope = F.interpolate(envelope, SCENE_LENGTH, mode="linear")[:, 0]
        exponent = draw.draw_mask(count, 0.25) * draw.draw_uniform(count, -0.25, 0)
        speech = normalize_rms(speech * (envelope + 0.03) ** exponent)

        # The level drifts, and some words are far from the microphone or shouted.
        step_db = draw.draw_mask(count, 0.25) * draw.draw_uniform(count, -18, 10)
        level_db = 1.3 * draw.draw_curve(count, 8) + step_db * draw.draw_segment(count, 0.4, 2.5)
        return speech * db_to_gain(level_db)

    def draw_activity(self, count: int) -> Tensor:
        """Return (count, 2, samples) gains: full overlap, turns, or an intermittent second."""
        draw = self.sampler
        pattern, curve = draw.draw_uniform(count, 0, 1), draw.draw_curve(count, 7)
        takes_turns, is_intermittent = pattern < 0.2, pattern > 0.82
        overlap = draw.draw_uniform(count, -0.1, 0.35)
        first = torch.where(takes_turns, (40 * (overlap + curve)).clamp(0, 1), 1)
        second = torch.where(takes_turns | is_intermittent, (40 * (overlap - curve)).clamp(0, 1), 1)
        pauses = draw.draw_mask(2 * count, 0.3) * draw.draw_segment(2 * count, 0.4, 4)
        return torch.stack([first, second], dim=1) * (1 - pauses.view(count, 2, -1))

    def draw_sources(self, count: int, is_balanced: Tensor) -> tuple[Tensor, Tensor]:
        """Return (count, 2, samples) sources, and a mask of the scenes with a second speaker."""
        draw = self.sampler
        indices = self.banks["speech"].draw_indices(2 * count).view(count, 2)
        voices = self.draw_voices(indices.flatten()).view(count, 2, -1)
        has_second = is_balanced | draw.draw_mask(count, 0.55)
        if bank := self.banks.get("target_speech"):
            voices[:, 0] = bank.read_excerpts(bank.draw_indices(count), SCENE_LENGTH)
        else:
            has_second &= indices[:, :1] != indices[:, 1:]
        sources = self.add_channel_effects(voices.flatten(0, 1)).view(count, 2, -1)
        sources *= torch.where(is_balanced[:, None], 1, self.draw_activity(count))
        is_close = is_balanced | draw.draw_mask(count, 0.6)
        close_db, far_db = draw.draw_uniform(count, -2, 3), draw.draw_uniform(count, 3, 15)
        sources[:, 1] *= db_to_gain(-torch.where(is_close, close_db, far_db)) * has_second
        return sources, has_second

    def draw_babble(self, count: int) -> Tensor:
        bank = self.banks["speech"]
        excerpts = bank.read_excerpts(bank.draw_indices(count * MAX_BABBLE_SPEAKERS), SCENE_LENGTH)
        speakers = normalize_rms(excerpts).view(count, MAX_BABBLE_SPEAKERS, -1)
        limit = self.sampler.draw_uniform(count, MIN_BABBLE_SPEAKERS - 1, MAX_BABBLE_SPEAKERS)
        is_active = torch.arange(MAX_BABBLE_SPEAKERS, device=self.device) < limit
        return (speakers * is_active[..., None]).sum(dim=1)

    def draw_synthetic_noise(self, count: int) -> Tensor:
        """Return white noise, steady or modulated, and sometimes with a harmonic hum."""
        draw = self.sampler
        depth = draw.draw_mask(count, 0.5) * draw.draw_uniform(count, 0, 1.5)
        envelope = torch.exp(depth * draw.draw_curve(count, int(torch.randint(4, 120, ()))))
        noise = torch.randn_like(envelope) * envelope
        phase = (draw.seconds * draw.draw_uniform(count, 45, 125)).frac()
        hum = normalize_rms(torch.sin(2 * torch.pi * phase) + 0.5 * (phase - 0.5))
        return noise + hum * draw.draw_mask(count, 0.2) * draw.draw_uniform(count, 1, 10)

    def draw_backgrounds(self, count: int) -> tuple[Tensor, Tensor]:
        """Return backgrounds of unit power, and a mask of those that are babble."""
        draw, parts, babble_masks = self.sampler, [], []
        sizes = partition_rows(count, list(BACKGROUND_WEIGHTS.values()))
        for kind, size in zip(BACKGROUND_WEIGHTS, sizes, strict=True):
            if not size:
                continue
            if kind == "babble":
                spectra = torch.fft.rfft(self.draw_babble(size)) * draw.draw_equalizer(size, 2)
            elif bank := self.banks.get(kind):
                spectra, _ = self.read_resampled(bank, bank.draw_indices(size), NOISE_LENGTHS)
                spectra = spectra * draw.draw_equalizer(size, 4)
            else:
                spectra = torch.fft.rfft(self.draw_synthetic_noise(size))
                spectra = spectra * draw.draw_equalizer(size, 7) ** draw.draw_mask(size, 0.75)
            if kind in ("noise", "synthetic"):
                # Traffic, ventilation and handling noise have most of their power below 200 Hz.
                corner_hz = draw.draw_mask(size, 0.25) * draw.draw_uniform(size, 60, 500)
                spectra = spectra * (1 + (corner_hz / (draw.frequencies + 25)) ** 2)
            parts.append(spectra)
            babble_masks.append(torch.full((size, 1), kind == "babble", device=self.device))
        tail_gain = draw.draw_mask(count, 0.3) * draw.draw_uniform(count, 0.2, 1.5)
        spectra = torch.cat(parts) * (1 + tail_gain * draw.draw_rows(self.late_responses, count))
        order = torch.randperm(count, device=self.device)
        return normalize_rms(torch.fft.irfft(spectra))[order], torch.cat(babble_masks)[order]

    def draw_noise(self, is_balanced: Tensor, has_second: Tensor) -> tuple[Tensor, Tensor]:
        """Return each scene's noise, and its level below the first speaker in dB."""
        draw, count = self.sampler, len(has_second)
        backgrounds, is_babble = self.draw_backgrounds(count)
        is_loud = draw.draw_uniform(count, 0, 1) < torch.where(has_second, 0.35, 0.55)
        loud_db, faint_db = draw.draw_uniform(count, -5, 9), draw.draw_uniform(count, 7, 25)
        snr_db = torch.where(is_loud, loud_db, faint_db)
        snr_db = torch.where(is_babble, snr_db.maximum(draw.draw_uniform(count, -1, 5)), snr_db)
        is_clean = draw.draw_uniform(count, 0, 1) < torch.where(has_second, 0.35, 0.15)
        snr_db = snr_db + 30 * is_balanced + SILENT_DB * is_clean
        extra_gain = draw.draw_mask(count, 0.3) * db_to_gain(-draw.draw_uniform(count, 3, 18))
        return (backgrounds + extra_gain * backgrounds.roll(1, 0)) * db_to_gain(-snr_db), snr_db

    def draw_scenes(self, count: int, balanced_fraction: float) -> tuple[Tensor, Tensor]:
        """Return mixtures, (2 * count, samples), and their sources, (2 * count, 2, samples).

        Rows `2 * n` and `2 * n + 1` come from one scene. A source may be silent.

        Args:
            count: The number of scenes.
            balanced_fraction: The fraction of scenes in which two equally loud speakers talk
                throughout, with little noise.
        """
        draw = self.sampler
        is_balanced = draw.draw_mask(count, balanced_fraction)
        sources, has_second = self.draw_sources(count, is_balanced)
        noise, snr_db = self.draw_noise(is_balanced, has_second)
        is_noise_only = draw.draw_mask(count, 0.06) & ~has_second & (snr_db < 25)
        sources *= ~is_noise_only[:, None]

        spectra = torch.fft.rfft(torch.cat([sources, noise[:, None]], dim=1))
        is_reverberant = draw.draw_mask(count, 0.2) & ~is_balanced
        tail_gain = is_reverberant * db_to_gain(-draw.draw_uniform(count, -2, 9))
        tail = tail_gain * draw.draw_rows(self.late_responses, count)
        spectra[:, 2] += spectra[:, :2].sum(dim=1) * tail
        cutoff_hz = draw.draw_uniform(count, 3400, 7800) + 9000 * draw.draw_mask(count, 0.88)
        low_pass = ((cutoff_hz - draw.frequencies) / 60).sigmoid()
        signals = torch.fft.irfft(spectra * low_pass[:, None])

        halves = [signals[..., :EXAMPLE_LENGTH], signals[..., -EXAMPLE_LENGTH:]]
        examples = torch.stack(halves, dim=1).flatten(0, 1)
        mixtures = examples.sum(dim=1)
        level = (mixtures.square().mean(dim=-1, keepdim=True) + 1e-6).sqrt()
        return mixtures / level, examples[:, :2] / level[..., None]
