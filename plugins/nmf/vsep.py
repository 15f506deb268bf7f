"""VSep: exemplar-based separation, with the speech atoms restricted by viseme (equations 7, 8)."""

from collections import Counter, defaultdict
from dataclasses import dataclass
from functools import cached_property
from typing import Annotated, Literal

import numpy as np
from annotated_types import Ge, Gt, Interval

from avflow import SILENCES, Array, Audio, Decoding, Features, Labels, Many, node

from ..common.back_off import VISUAL_AGREEMENT_RAMP, Guide, apply_back_off
from ..common.nmf_solver import solve_activations
from ..common.patches import (
    BIN_COUNT,
    FRAME_RATE,
    SAMPLE_RATE,
    STFT,
    average_patches,
    extract_patches,
    normalize_patches,
    pool_bands,
    select_noise_atoms,
)

# A viseme's atoms are excluded from a frame unless its probability exceeds this.
VISEME_THRESHOLD = 0.2
# The weight of a viseme's negative log probability in the penalty on its atoms.
VISEME_PENALTY_WEIGHT = 0.3
# This undoes the exponent on the decoder's frame scores, which makes its posteriors overconfident.
POSTERIOR_EXPONENT = 0.25


@node(stage="separator", context=10)
@dataclass(frozen=True)
class exemplars:
    """Separate by sparse KL-NMF on three-frame exemplars, with noise atoms from speech pauses."""

    atoms: dict[str, Array]
    """Each viseme's atoms (atoms, 3 * bins), which are those of all its phones."""

    @cached_property
    def _full_atoms(self) -> list[Array]:
        return [atoms.astype(np.float32) for atoms in self.atoms.values()]

    @cached_property
    def _pooled_atoms(self) -> list[Array]:
        return [pool_bands(atoms) for atoms in self.atoms.values()]

    @cached_property
    def _mean_spectra(self) -> Array:
        """(visemes, bins): the mean of the center frames of each viseme's atoms."""
        center_frame = slice(BIN_COUNT, 2 * BIN_COUNT)
        return np.array([atoms[:, center_frame].mean(axis=0) for atoms in self._full_atoms])

    @classmethod
    def fit(
        cls,
        audio: Many[Audio],
        phones: Many[Labels],
        labels: Many[Labels],
        *,
        rng: np.random.Generator,
        per_phone: Annotated[int, Ge(1)] = 200,
    ) -> exemplars:
        """Sample atoms uniformly from each phone, and group them by the phone's viseme.

        Args:
            audio: Clean speech.
            phones: Its phone alignments.
            labels: Its viseme alignments.
            per_phone: The maximum number of atoms for each phone.
        """
        # Reservoir sampling: each phone retains the patches with the smallest random keys.
        reservoirs: dict[str, tuple[Array, Array]] = {}
        viseme_counts: dict[str, Counter[str]] = defaultdict(Counter)
        for recording, phone_labels, viseme_labels in zip(audio, phones, labels, strict=True):
            speech = recording.resample(SAMPLE_RATE)
            patches = extract_patches(STFT.forward(speech.samples))
            times = STFT.times(speech)
            frame_phones = phone_labels.at(times)
            frame_visemes = viseme_labels.at(times)
            for phone in sorted(set(frame_phones.tolist()) - SILENCES):
                is_candidate = (frame_phones == phone) & patches.any(axis=1)
                viseme_counts[phone].update(frame_visemes[is_candidate].tolist())
                keys, candidates = reservoirs.get(phone, (np.empty(0), patches[:0]))
                keys = np.concatenate([keys, rng.random(is_candidate.sum())])
                candidates = np.concatenate([candidates, patches[is_candidate]])
                retained = np.argsort(keys)[:per_phone]
                reservoirs[phone] = keys[retained], candidates[retained]

        phone_atoms_by_viseme = defaultdict(list)
        for phone in sorted(reservoirs):
            if viseme_counts[phone]:
                viseme, _ = viseme_counts[phone].most_common(1)[0]
                _, phone_patches = reservoirs[phone]
                phone_atoms_by_viseme[viseme].append(normalize_patches(phone_patches))
        if not phone_atoms_by_viseme:
            raise ValueError("the training recordings contain no speech")
        atoms = {
            viseme: np.concatenate(phone_atoms).astype(np.float16)
            for viseme, phone_atoms in phone_atoms_by_viseme.items()
        }
        return cls(atoms)

    def __call__(
        self,
        audio: Audio,
        visemes: Decoding | None = None,
        confidence: Features | None = None,
        *,
        guide: Literal["labels", "posteriors", "none"] = "labels",
        lead: Annotated[float, Interval(ge=0, le=1)] = 0.0,
        sparsity: Annotated[float, Ge(0)] = 0.3,
        updates: Annotated[int, Ge(1)] = 30,
        noise_atoms: Annotated[int, Ge(1)] = 32,
        power: Annotated[float, Gt(0)] = 2.0,
        back_off: bool = True,
    ) -> Audio:
        """Estimate the speech in a mixture.

        Args:
            audio: The mixture.
            visemes: The visemes that were decoded from the video.
            confidence: (time,): the lip tracker's confidence. Where it is 0, all atoms are allowed.
            guide: A frame's speech atoms. `labels` allows those of its decoded viseme. `posteriors`
                allows those of every probable viseme, with a penalty. `none` is audio-only NMF.
            lead: Also allow the viseme of this many seconds earlier, since lips lead the audio.
            sparsity: The L1 penalty on speech activations. Noise activations have none.
            updates: The number of multiplicative updates.
            noise_atoms: The maximum number of noise atoms.
            power: The exponent `p` in the gain, `speech ** p / (speech ** p + noise ** p)`.
            back_off: Where the recording contradicts `visemes`, use a speaker-independent
                estimate instead. Without it, an unknown speaker is erased.
        """
        mixture = audio.resample(SAMPLE_RATE)
        spectrum = STFT.forward(mixture.samples)
        times = STFT.times(mixture)
        patches = extract_patches(spectrum)

        names = list(self.atoms)
        probabilities = np.ones((len(times), len(names)))
        is_pause = np.zeros(len(times), bool)
        if guide != "none":
            if visemes is None:
                raise ValueError(f"input 'visemes' is required when 'guide' is '{guide}'")
            has_face = np.ones(len(times), bool) if confidence is None else confidence.at(times) > 0
            current = _get_viseme_probabilities(visemes, times, names, guide)
            earlier = _get_viseme_probabilities(visemes, times - lead, names, guide)
            probabilities[has_face] = np.maximum(current, earlier)[has_face]
            is_pause = has_face & np.isin(visemes.labels.at(times), list(visemes.labels.silences))

        noise_dictionary = select_noise_atoms(patches, is_pause, noise_atoms)
        speech_patches, noise_patches = self._decompose_patches(
            patches, probabilities, noise_dictionary, sparsity, updates
        )
        speech, noise = average_patches(speech_patches), average_patches(noise_patches)
        noise_to_speech = np.minimum((noise + 1e-20) / (speech + 1e-20), 1e6)
        gains = 1 / (1 + noise_to_speech**power)
        estimate = Audio(STFT.inverse(spectrum * gains, len(mixture)), SAMPLE_RATE, audio.start)
        if back_off and guide != "none":
            magnitudes = probabilities @ self._mean_spectra
            magnitudes /= np.maximum(probabilities.sum(axis=1, keepdims=True), 1)
            prediction = Features(magnitudes, FRAME_RATE, audio.start - 0.5 / FRAME_RATE)
            estimate = apply_back_off(mixture, estimate, Guide(prediction, VISUAL_AGREEMENT_RAMP))
        return estimate.resample_like(audio)

    def _decompose_patches(
        self,
        patches: Array,
        probabilities: Array,
        noise_atoms: Array,
        sparsity: float,
        iteration_count: int,
    ) -> tuple[Array, Array]:
        """Split `patches` into speech and noise, given viseme `probabilities` (time, visemes).

        Frames that allow the same visemes are solved together. A frame that allows none is noise.
        """
        pooled_noise_atoms = pool_bands(noise_atoms)
        speech_patches = np.zeros_like(patches)
        noise_patches = patches.copy()
        is_allowed = probabilities > VISEME_THRESHOLD
        viseme_masks, frame_groups = np.unique(is_allowed, axis=0, return_inverse=True)
        for group_index, viseme_mask in enumerate(viseme_masks):
            if not viseme_mask.any():
                continue
            in_group = frame_groups == group_index
            viseme_indices = np.flatnonzero(viseme_mask)
            pooled_atoms = [self._pooled_atoms[index] for index in viseme_indices]
            atom_counts = [len(atoms) for atoms in pooled_atoms]

            log_probabilities = np.log(probabilities[in_group][:, viseme_mask])
            viseme_penalties = sparsity - VISEME_PENALTY_WEIGHT * log_probabilities
            speech_penalties = viseme_penalties.repeat(atom_counts, axis=1)
            penalties = np.pad(speech_penalties, ((0, 0), (0, len(noise_atoms))))
            dictionary = np.vstack([*pooled_atoms, pooled_noise_atoms])
            observations = pool_bands(patches[in_group])
            activations = solve_activations(observations, dictionary, penalties, iteration_count)

            *speech_blocks, noise_block = np.split(activations, np.cumsum(atom_counts), axis=1)
            speech_patches[in_group] = sum(
                block @ self._full_atoms[index]
                for block, index in zip(speech_blocks, viseme_indices, strict=True)
            )
            noise_patches[in_group] = noise_block @ noise_atoms
        return speech_patches, noise_patches


def _get_viseme_probabilities(
    visemes: Decoding, times: Array, names: list[str], guide: str
) -> Array:
    """Return the probabilities (times, names). They are 0 or 1 if `guide` is "labels"."""
    if guide == "labels":
        return visemes.labels.at(times)[:, None] == np.array(names)
    probabilities = visemes.posteriors.at(times) ** POSTERIOR_EXPONENT
    probabilities /= probabilities.sum(axis=1, keepdims=True)
    name_matches = np.array(visemes.posteriors.names)[:, None] == np.array(names)
    return probabilities @ name_matches
