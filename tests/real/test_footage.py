"""The general model on footage of the dev split. The published figures are in docs/results.md."""

from dataclasses import replace

import numpy as np
import pytest

import avflow
from avflow import Audio, Faces, Video
from avflow_plugins import lips, metrics, mix, neural

pytestmark = [pytest.mark.xdist_group("footage"), pytest.mark.filterwarnings("ignore::UserWarning")]

CLIP_NAMES = ("p17_1", "p20_1", "p22_1", "p24_1")
DURATION_SECONDS = 8
PANEL_FILTER = (
    "fps=25,scale=480:360:force_original_aspect_ratio=decrease,pad=480:360:-1:-1,setsar=1"
)


@pytest.fixture(scope="module")
def paths(shared):
    return [shared / f"data/footage/dev/{name}.mp4" for name in CLIP_NAMES]


@pytest.fixture(scope="module")
def clips(paths):
    """The audio and the face tracks of each clip."""
    audios = [avflow.open_audio(path, 0, DURATION_SECONDS) for path in paths]
    faces = [lips.faces(avflow.open_video(path, 0, DURATION_SECONDS)) for path in paths]
    return list(zip(audios, faces, strict=True))


def test_interfering_speaker_is_removed_only_with_visible_lips(shared, clips):
    interferers = sorted((shared / "data/talkers/train").rglob("*.opus"))
    visible_scores, blank_scores = [], []
    for (clean, faces), path in zip(clips, interferers, strict=False):
        mixture = mix.add(clean, avflow.open_audio(path), snr_db=0, rng=np.random.default_rng(0))
        face = faces.people[0]
        blank_face = replace(face, mouth=Video(0 * face.mouth.frames, 25), points=None)
        visible_scores.append(metrics.si_sdr(neural.stored(mixture, faces=faces), clean))
        blank_estimate = neural.stored(mixture, faces=Faces([blank_face]))
        blank_scores.append(metrics.si_sdr(blank_estimate, clean))

    assert np.mean(visible_scores) > 3
    assert np.abs(blank_scores).max() < 1


@pytest.mark.parametrize("index", range(len(CLIP_NAMES)))
def test_unrelated_face_gives_audio_only_estimate(clips, index):
    clean, _ = clips[index]
    _, unrelated_faces = clips[-1 - index]
    mixture = mix.white_noise(clean, snr_db=10, rng=np.random.default_rng(0))

    audio_only = neural.stored(mixture)

    assert metrics.si_sdr(audio_only, clean) > 13
    assert metrics.si_sdr(neural.stored(mixture, faces=unrelated_faces), audio_only) > 25


def test_simultaneous_visible_speakers_are_kept_unless_face_selects_one(paths, cli, ffmpeg):
    left, right = (avflow.open_audio(paths[index], 0, DURATION_SECONDS) for index in (0, 2))
    left_gain = right.samples.std() / left.samples.std()
    sources = (left_gain * left.samples, right.samples)
    filters = (
        f"[0:v]{PANEL_FILTER}[left];[1:v]{PANEL_FILTER}[right];[left][right]hstack;"
        f"[0:a]volume={left_gain}[scaled];[scaled][1:a]amix=normalize=0"
    )
    inputs = ["-i", paths[0], "-i", paths[2], "-filter_complex", filters]
    ffmpeg(*inputs, "-t", DURATION_SECONDS, "-c:v", "mjpeg", "-c:a", "flac", "in.mkv")

    def measure_source_gains(*options):
        assert cli("enhance", "in.mkv", "-o", "out.wav", "-j1", *options).code == 0
        output = avflow.open_audio("out.wav").resample_like(left).samples
        return [output @ source / (source @ source) for source in sources]

    assert min(measure_source_gains()) > 0.8
    target_gain, interferer_gain = measure_source_gains("--face=1")
    assert target_gain > interferer_gain + 0.3
    interferer_gain, target_gain = measure_source_gains("--face=2")
    assert target_gain > interferer_gain + 0.3

    result = cli("enhance", "in.mkv", "-o", "out.wav", "--face=3")
    assert result.code == 1
    assert "there is no face 3" in result.err


def test_estimate_scales_with_input_level(clips):
    clean, faces = clips[0]
    mixture = mix.white_noise(clean, snr_db=0, rng=np.random.default_rng(0))

    estimate = neural.stored(mixture, faces=faces)
    quiet_estimate = neural.stored(Audio(1e-3 * mixture.samples, 16000), faces=faces)

    assert np.allclose(estimate.samples, 1e3 * quiet_estimate.samples, atol=1e-3)
