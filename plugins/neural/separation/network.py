"""A band-split separator: a 16 kHz mixture in, two denoised sources and their embeddings out.

The encoder turns each band of a 40 ms STFT into a token. The first blocks process the mixture.
The tokens are then split in two, and the remaining blocks and the decoder treat both sources
with the same weights.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from .layers import BandLinear, DualPathBlock, FeedForward, MatrixStft, build_linear, normalize

HOP_LENGTH = 320
BIN_COUNT = HOP_LENGTH
FRAMES_PER_TOKEN = 2
SOURCE_COUNT = 2
# (band count, bins per band). The first two groups, up to 2 kHz, get a complex deep filter.
BAND_GROUPS = ((6, 6), (4, 11), (3, 26), (3, 54))
BAND_COUNT = sum(band_count for band_count, _ in BAND_GROUPS)
FILTER_GROUP_COUNT, FILTER_BIN_COUNT = 2, 80
FEATURES_PER_BIN = 6
# Outputs for each bin: a mask logit and its slope on the log magnitude; five complex taps.
MASK_OUTPUT_COUNT, FILTER_OUTPUT_COUNT = 2, 10
OUTER_WIDTH = 96
EMBEDDING_SIZE = 64


def shift_frames(values: Tensor, offset: int) -> Tensor:
    """Return (batch, frames, bins) values whose frame `t` is the input's frame `t + offset`."""
    if offset > 0:
        return F.pad(values[:, offset:], (0, 0, 0, offset))
    return F.pad(values[:, :offset], (0, 0, -offset, 0))


def shift_bins(values: Tensor, offset: int) -> Tensor:
    if offset > 0:
        return F.pad(values[..., offset:], (0, offset))
    return F.pad(values[..., :offset], (-offset, 0))


def compute_log_magnitude(real: Tensor, imag: Tensor) -> Tensor:
    """Return the log magnitude, scaled to about unit range for a mixture of unit power."""
    return 0.25 * torch.log(real.square() + imag.square() + 4e-6) + 0.8


class Encoder(nn.Module):
    hop_phase: Tensor

    def __init__(self, width: int) -> None:
        super().__init__()
        # The phase by which each bin's center frequency advances in one hop, as a factor.
        self.register_buffer("hop_phase", (-1.0) ** torch.arange(BIN_COUNT), persistent=False)
        self.band_layers = nn.ModuleList(
            BandLinear(band_count, bin_count * FEATURES_PER_BIN, OUTER_WIDTH, gain=1.0)
            for band_count, bin_count in BAND_GROUPS
        )
        self.feed_forward = FeedForward(OUTER_WIDTH, kernel_size=3)
        self.downsample = build_linear(FRAMES_PER_TOKEN * OUTER_WIDTH, width)

    def compute_features(self, spectrum: Tensor) -> Tensor:
        """Return (batch, frames, bins, features): magnitudes, and phase differences to the
        previous frame and the next bin. None depends on the absolute phase."""
        real, imag = spectrum.chunk(2, dim=-1)
        # The ONNX optimizer would drop the addition of so small a constant.
        power = (real.square() + imag.square()).clamp(min=1e-9)
        compressed = torch.exp(0.15 * power.log())
        cos, sin = real * power.rsqrt(), imag * power.rsqrt()
        features = [compute_log_magnitude(real, imag), compressed - 0.5]
        previous = (shift_frames(cos, -1) * self.hop_phase, shift_frames(sin, -1) * self.hop_phase)
        for other_cos, other_sin in (previous, (shift_bins(cos, 1), shift_bins(sin, 1))):
            features.append((cos * other_cos + sin * other_sin) * compressed)
            features.append((sin * other_cos - cos * other_sin) * compressed)
        return torch.stack(features, dim=-1)

    def forward(self, spectrum: Tensor) -> tuple[Tensor, Tensor]:
        """Return the tokens, and the hidden state at the frame rate for the decoder."""
        group_sizes = [band_count * bin_count for band_count, bin_count in BAND_GROUPS]
        groups = self.compute_features(spectrum).split(group_sizes, dim=2)
        bands = []
        for index, (band_count, _) in enumerate(BAND_GROUPS):
            band_features = groups[index].flatten(2).unflatten(2, (band_count, -1))
            bands.append(self.band_layers[index](band_features))
        skip = self.feed_forward(torch.cat(bands, dim=2))
        stacked = skip.unflatten(1, (-1, FRAMES_PER_TOKEN)).transpose(2, 3).flatten(3)
        return self.downsample(stacked).float().contiguous(), skip


class Decoder(nn.Module):
    hop_phase: Tensor

    def __init__(self, width: int) -> None:
        super().__init__()
        hop_phase = (-1.0) ** torch.arange(FILTER_BIN_COUNT)
        self.register_buffer("hop_phase", hop_phase, persistent=False)
        self.upsample = build_linear(width, FRAMES_PER_TOKEN * OUTER_WIDTH)
        self.skip = build_linear(OUTER_WIDTH, OUTER_WIDTH)
        self.feed_forward = FeedForward(OUTER_WIDTH, kernel_size=3)
        self.band_layers = nn.ModuleList()
        for index, (band_count, bin_count) in enumerate(BAND_GROUPS):
            output_count = MASK_OUTPUT_COUNT + FILTER_OUTPUT_COUNT * (index < FILTER_GROUP_COUNT)
            layer = BandLinear(band_count, OUTER_WIDTH, bin_count * output_count, gain=0.1)
            self.band_layers.append(layer)

    def predict_filters(self, tokens: Tensor, skip: Tensor) -> tuple[Tensor, Tensor]:
        """Return the mask outputs and the taps, each (outputs, batch, sources, frames, bins)."""
        hidden = self.upsample(normalize(tokens)).unflatten(-1, (FRAMES_PER_TOKEN, -1))
        hidden = hidden.transpose(3, 4).flatten(2, 3).float() + self.skip(skip)[:, None]
        hidden = normalize(self.feed_forward(hidden.flatten(0, 1)))
        groups = hidden.split([band_count for band_count, _ in BAND_GROUPS], dim=2)
        outputs = []
        for index, (_, bin_count) in enumerate(BAND_GROUPS):
            output = self.band_layers[index](groups[index]).unflatten(-1, (-1, bin_count))
            output = output.permute(3, 0, 1, 2, 4).flatten(3)
            outputs.append(output.unflatten(1, (-1, SOURCE_COUNT)))
        low_outputs = torch.cat(outputs[:FILTER_GROUP_COUNT], dim=-1)
        masks = torch.cat([low_outputs[:MASK_OUTPUT_COUNT], *outputs[FILTER_GROUP_COUNT:]], dim=-1)
        return masks, low_outputs[MASK_OUTPUT_COUNT:]

    def stack_neighbors(self, values: Tensor) -> Tensor:
        """Return (taps, batch, 1, frames, bins): each low bin and its four neighbors."""
        low = values[..., :FILTER_BIN_COUNT]
        in_time = [shift_frames(low, offset) * self.hop_phase for offset in (-1, 1)]
        in_frequency = [shift_bins(low, -1), values[..., 1 : FILTER_BIN_COUNT + 1]]
        return torch.stack([low, *in_time, *in_frequency])[:, :, None]

    def forward(self, tokens: Tensor, skip: Tensor, spectrum: Tensor) -> Tensor:
        """Map (batch, sources, tokens, bands, channels) to each source's spectrum."""
        masks, taps = self.predict_filters(tokens, skip)
        real, imag = spectrum.chunk(2, dim=-1)
        logits = 2 * masks[0] + masks[1] * compute_log_magnitude(real, imag)[:, None]
        mask = 1.05 * logits.sigmoid()

        taps_real, taps_imag = taps.chunk(2)
        input_real, input_imag = self.stack_neighbors(real), self.stack_neighbors(imag)
        # The gate lets the filter's output reach zero wherever the mask does.
        gate = (logits[..., :FILTER_BIN_COUNT] + 2).sigmoid()
        filtered_real = gate * (taps_real * input_real - taps_imag * input_imag).sum(dim=0)
        filtered_imag = gate * (taps_real * input_imag + taps_imag * input_real).sum(dim=0)

        padding = (0, BIN_COUNT - FILTER_BIN_COUNT)
        source_real = mask * real[:, None] + F.pad(filtered_real, padding)
        source_imag = mask * imag[:, None] + F.pad(filtered_imag, padding)
        return torch.cat([source_real, source_imag], dim=-1)


class SpeakerEncoder(nn.Module):
    """Pools each source's tokens over time into a speaker embedding of unit length."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.hidden = build_linear(width, 64)
        self.output = build_linear(BAND_COUNT * 64, EMBEDDING_SIZE)

    def forward(self, tokens: Tensor, source_spectra: Tensor) -> Tensor:
        frame_power = source_spectra.detach().square().mean(dim=-1)
        weights = frame_power.unflatten(-1, (-1, FRAMES_PER_TOKEN)).mean(dim=-1).sqrt() + 1e-6
        weights = weights / weights.sum(dim=-1, keepdim=True)
        hidden = F.silu(self.hidden(normalize(tokens))).flatten(3)
        pooled = (hidden * weights[..., None]).sum(dim=2)
        return F.normalize(self.output(pooled).float(), dim=-1)


class SeparatorNetwork(nn.Module):
    def __init__(
        self, width: int = 128, mixture_block_count: int = 4, source_block_count: int = 2
    ) -> None:
        super().__init__()
        self.stft = MatrixStft(HOP_LENGTH)
        self.encoder = Encoder(width)
        self.mixture_blocks = nn.ModuleList(
            DualPathBlock(width, BAND_COUNT) for _ in range(mixture_block_count)
        )
        self.split = build_linear(width, SOURCE_COUNT * width)
        # Band attention spans the bands of both sources, so each source sees the other.
        self.source_blocks = nn.ModuleList(
            DualPathBlock(width, SOURCE_COUNT * BAND_COUNT) for _ in range(source_block_count)
        )
        self.decoder = Decoder(width)
        self.speaker_encoder = SpeakerEncoder(width)

    def forward(self, mixture: Tensor) -> tuple[Tensor, Tensor]:
        """Separate a (batch, samples) mixture, whose length is an odd multiple of `HOP_LENGTH`.

        Returns:
            The sources, (batch, 2, samples), and their embeddings, (batch, 2, EMBEDDING_SIZE).
        """
        level = mixture.square().mean(dim=-1, keepdim=True).sqrt().clamp(min=1e-7)
        spectrum = self.stft(mixture / level)
        with torch.autocast("cuda", torch.bfloat16, enabled=mixture.is_cuda, cache_enabled=False):
            tokens, skip = self.encoder(spectrum)
            for block in self.mixture_blocks:
                tokens = block(tokens)
            tokens = self.split(tokens).unflatten(-1, (SOURCE_COUNT, -1))
            tokens = tokens.transpose(2, 3).flatten(2, 3).float()
            for block in self.source_blocks:
                tokens = block(tokens)
            tokens = tokens.unflatten(2, (SOURCE_COUNT, BAND_COUNT)).transpose(1, 2)
            source_spectra = self.decoder(tokens, skip, spectrum).float()
            embeddings = self.speaker_encoder(tokens, source_spectra)
        return self.stft.invert(source_spectra) * level[..., None], embeddings
