"""Build the speaker-independent dictionary of phone exemplars. It needs the `align` extra.

    python recipes/phone_exemplars.py TALKERS_DIRECTORY plugins/common/phone_exemplars.npy

TALKERS_DIRECTORY holds one recording of clean English speech for each speaker. The shipped file is
from 226 speakers of LibriSpeech's training set (Panayotov et al. 2015, CC BY 4.0).
"""

import argparse
from collections import defaultdict
from pathlib import Path

import numpy as np
import pocketsphinx
from sklearn.cluster import KMeans

import avflow
from avflow_plugins.align.sphinx import FRAME_DELAY_SECONDS, FRAME_RATE
from avflow_plugins.common import patches

SECONDS_PER_SPEAKER = 3
EXEMPLARS_PER_PHONE = 4


def collect_patches(paths: list[Path]) -> dict[str, list[np.ndarray]]:
    """Return the patch at the center of each phone that pocketsphinx recognizes, by phone."""
    phone_model = pocketsphinx.get_model_path("en-us/en-us-phone.lm.bin")
    decoder = pocketsphinx.Decoder(
        allphone=phone_model, lm=None, dict=None, lw=2.0, beam=1e-10, pbeam=1e-10, loglevel="FATAL"
    )
    phone_patches = defaultdict(list)
    for path in paths:
        audio = avflow.open_audio(path, 0, SECONDS_PER_SPEAKER)
        samples = audio.resample(patches.SAMPLE_RATE).samples
        pcm = (samples * 30000 / np.abs(samples).max()).astype("<i2").tobytes()
        decoder.start_utt()
        decoder.process_raw(pcm, full_utt=True)
        decoder.end_utt()
        frames = patches.extract_patches(patches.STFT.forward(samples))
        for segment in decoder.seg():
            if segment.word.isalpha() and segment.word != "SIL":
                center_seconds = (segment.start_frame + segment.end_frame + 1) / 2 / FRAME_RATE
                frame_index = round((center_seconds + FRAME_DELAY_SECONDS) * patches.FRAME_RATE)
                phone_patches[segment.word].append(frames[min(frame_index, len(frames) - 1)])
    return phone_patches


def select_exemplars(candidates: np.ndarray) -> np.ndarray:
    """Return the normalized candidate that is nearest to the center of each k-means cluster."""
    atoms = patches.normalize_patches(candidates)
    features = np.sqrt(patches.pool_bands(atoms))
    k_means = KMeans(min(EXEMPLARS_PER_PHONE, len(atoms)), n_init=1, random_state=0)
    return atoms[k_means.fit_transform(features).argmin(axis=0)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("talkers_directory", type=Path)
    parser.add_argument("output_path", type=Path)
    arguments = parser.parse_args()
    phone_patches = collect_patches(sorted(arguments.talkers_directory.iterdir()))
    atoms = [select_exemplars(np.array(phone_patches[phone])) for phone in sorted(phone_patches)]
    np.save(arguments.output_path, np.vstack(atoms).astype(np.float16))


if __name__ == "__main__":
    main()
