"""Each algorithm beside its fastest peer: CPU time on one thread, on test clips."""

import tempfile
import warnings
from bisect import bisect
from functools import cache
from pathlib import Path
from typing import Any

import av
import numpy as np
from scipy.special import kl_div

import avflow
from avflow.corpus.label_files import read_labels
from avflow_plugins import (
    align,
    boundary,
    enhance,
    features,
    fragments,
    frontend,
    hmm,
    lips,
    mix,
    nmf,
    visemes,
)
from avflow_plugins.boundary.intersection import compute_intersection_kernel
from avflow_plugins.common import nmf_solver, patches
from avflow_plugins.common.language_models import read_grammar
from avflow_plugins.hmm.embedded import GRID_GRAMMAR

from .harness import (
    AVFLOW,
    BENCHMARKS_DIRECTORY,
    COMPARISON_COLUMNS,
    Harness,
    Rows,
    format_comparison,
    time_function,
)
from .videos import build_one_speaker_video, build_two_face_video

COLUMNS = COMPARISON_COLUMNS


def create_rng() -> np.random.Generator:
    return np.random.default_rng(0)


@cache
def load_clips(
    harness: Harness, split: str, count: int
) -> tuple[list[avflow.Audio], list[avflow.Labels]]:
    rows = harness.get_grid_rows(split)[:: len(harness.get_grid_rows(split)) // count][:count]
    recordings = [avflow.Audio(avflow.open_audio(row["video"]).samples, 16000) for row in rows]
    return recordings, [read_labels(row["alignment"]) for row in rows]


def measure_lip_tracking(harness: Harness) -> Rows:
    paths = [
        *sorted((harness.data_directory / "faces").glob("s*.mpg")),
        *(r["video"] for r in harness.get_grid_rows("test")[:10]),
    ]
    videos = [avflow.Video(avflow.open_video(path).frames, 25) for path in paths]
    avflow_seconds = time_function(lambda: list(map(lips.track, videos))) / sum(map(len, videos))
    peer_seconds = float(harness.run_peer("mediapipe", *paths, environment="mediapipe").stdout)
    yield format_comparison(
        "Lip tracking, a frame", "MediaPipe FaceMesh 0.10.21", avflow_seconds, peer_seconds
    )

    def decode_videos() -> None:
        for row in harness.grid_rows:
            with av.open(row["video"]) as container:
                container.streams.video[0].cctx.thread_count = 1
                sum(1 for _ in container.decode(video=0))

    def track_lips() -> None:
        for row in harness.grid_rows:
            tracked = lips.track(avflow.open_video(row["video"]))
            features.dct(tracked.mouth)
            features.hog_hof_change(tracked.mouth, tracked.points)

    with warnings.catch_warnings(action="ignore"):
        times = time_function(track_lips, 1), time_function(decode_videos, 1)
    yield format_comparison("Lips and features of s1", "decoding alone, PyAV", *times)


def measure_vsep_solver(harness: Harness) -> Rows:
    from sklearn.decomposition import non_negative_factorization

    recordings, transcripts = load_clips(harness, "train", 100)
    phones = list(map(align.sphinx, recordings, transcripts, strict=True))
    model = nmf.exemplars.fit(
        recordings, phones, list(map(visemes.from_phones, phones)), rng=create_rng()
    )
    problems = []
    for audio, transcript in zip(*load_clips(harness, "test", 4), strict=True):
        noisy = mix.white_noise(audio, snr_db=0, rng=create_rng())
        rows = patches.extract_patches(patches.STFT.forward(noisy.samples))
        labels = visemes.from_phones(align.sphinx(audio, transcript)).at(patches.STFT.times(noisy))
        noise = patches.normalize_patches(rows[labels == "S"][:32])
        for name in set(labels) & model.atoms.keys():
            atoms = np.vstack([model.atoms[name], noise])
            problems.append((patches.pool_bands(rows[labels == name]), patches.pool_bands(atoms)))

    # With a fixed dictionary, scikit-learn's L1 penalty grows at each update. An extra column of
    # 0.3 in the atoms and 0 in the data gives the intended penalty.
    padded = [
        (np.pad(x, ((0, 0), (0, 1))), np.pad(d, ((0, 0), (0, 1)), constant_values=0.3))
        for x, d in problems
    ]

    def compute_objective(activations: list[Any]) -> float:
        return sum(
            kl_div(x, h @ d + 1e-12).sum() + 0.3 * h.sum()
            for (x, d), h in zip(problems, activations, strict=True)
        )

    def solve_with_avflow() -> list[Any]:
        return [nmf_solver.solve_activations(x, d, np.full(len(d), 0.3), 30) for x, d in problems]

    def solve_with_sklearn(updates: int) -> list[Any]:
        options = {"update_H": False, "solver": "mu", "beta_loss": 1, "tol": 0, "max_iter": updates}
        return [non_negative_factorization(x, H=d, **options)[0] for x, d in padded]

    with warnings.catch_warnings(action="ignore"):
        objective = compute_objective(solve_with_avflow())
        update_count = (
            bisect(
                range(256),
                False,
                key=lambda n: compute_objective(solve_with_sklearn(n + 1)) <= objective,
            )
            + 1
        )
        assert compute_objective(solve_with_sklearn(update_count)) <= objective
        times = (
            time_function(solve_with_avflow) / 4,
            time_function(lambda: solve_with_sklearn(update_count)) / 4,
        )
    yield format_comparison(
        "VSep's solver, a clip", f"scikit-learn's KL-NMF, {update_count} updates", *times
    )


def measure_boundary_prediction(harness: Harness) -> Rows:
    from sklearn.svm import SVC

    tracked = [
        lips.track(avflow.open_video(row["video"])) for row in harness.get_grid_rows("test")[:60]
    ]
    changes = [features.hog_hof_change(item.mouth, item.points) for item in tracked]
    train = np.concatenate([item.values for item in changes[:50]])
    noisy = train.mean(axis=1) + create_rng().normal(0, train.mean(axis=1).std(), len(train))
    estimator = SVC(C=0.3, kernel="precomputed").fit(
        compute_intersection_kernel(train, train), noisy > np.median(noisy)
    )
    model = boundary.svm.from_support_vectors(
        train[estimator.support_], estimator.dual_coef_[0], estimator.intercept_[0]
    )
    avflow_seconds = time_function(lambda: list(map(model, changes[50:])))
    peer_seconds = time_function(
        lambda: [
            estimator.decision_function(compute_intersection_kernel(c.values, train))
            for c in changes[50:]
        ]
    )
    yield format_comparison(
        "Boundary SVM, a clip",
        "scikit-learn, precomputed kernel",
        avflow_seconds / 10,
        peer_seconds / 10,
    )


def measure_signal_processing(harness: Harness) -> Rows:
    recordings = [
        mix.white_noise(audio, snr_db=5, rng=create_rng())
        for audio in load_clips(harness, "test", 20)[0]
    ]
    np.savez(
        harness.reset_directory("sounds") / "noisy.npz", *(audio.samples for audio in recordings)
    )
    for label, peer, function in (
        ("Ratemap, a clip", "gammatone", frontend.ratemap),
        ("Log-MMSE, a clip", "logmmse", enhance.log_mmse),
    ):
        avflow_seconds = time_function(lambda f=function: list(map(f, recordings)))  # type: ignore[misc]
        peer_seconds = float(harness.run_peer("signal_packages", peer, "sounds/noisy.npz").stdout)
        yield format_comparison(
            label, f"the package {peer}", avflow_seconds / 20, peer_seconds / 20
        )


def measure_hmm_training(harness: Harness) -> Rows:
    from hmmlearn.hmm import GMMHMM

    recordings, transcripts = load_clips(harness, "train", 750)
    mfccs = list(map(frontend.mfcc, recordings))
    model = hmm.words.fit(mfccs, transcripts, rng=create_rng())
    avflow_seconds = time_function(lambda: hmm.words.fit(mfccs, transcripts, rng=create_rng()), 1)

    def fit_with_hmmlearn() -> None:
        # Nine iterations, as in avflow, but on isolated words, which is less work.
        for word, length in model.topology.lengths.items():
            segments = [
                x.slice(a, b).values
                for x, y in zip(mfccs, transcripts, strict=True)
                for w, a, b in y
                if w == word
            ]
            segments = [segment for segment in segments if len(segment)]
            first_state = model.topology.word_states[word].start
            state_range = slice(first_state, first_state + length)
            for component_count in (1, 2, 4):
                estimator = GMMHMM(
                    length, component_count, n_iter=3, tol=-np.inf, init_params="", params="tmcw"
                )
                estimator._init = lambda *_, m=estimator: (
                    m._init_covar_priors(),
                    m._fix_priors_shape(),
                )
                estimator.n_features, estimator.startprob_ = 39, np.eye(length)[0]
                estimator.transmat_ = np.diag([0.7] * (length - 1) + [1]) + 0.3 * np.eye(
                    length, k=1
                )
                estimator.weights_ = np.full((length, component_count), 1 / component_count)
                estimator.means_ = (
                    model.gaussians.means[:component_count, state_range].swapaxes(0, 1).copy()
                )
                estimator.covars_ = (
                    model.gaussians.variances[:component_count, state_range].swapaxes(0, 1).copy()
                )
                estimator.fit(np.concatenate(segments).astype(float), list(map(len, segments)))

    with warnings.catch_warnings(action="ignore"):
        yield format_comparison(
            "Training s1's word models",
            "hmmlearn",
            avflow_seconds,
            time_function(fit_with_hmmlearn, 1),
        )


def measure_word_decoding(harness: Harness) -> Rows:
    from pocketsphinx import Decoder

    recordings, transcripts = load_clips(harness, "train", 750)
    mfccs = list(map(frontend.mfcc, recordings))
    model = hmm.words.fit(mfccs, transcripts, rng=create_rng())
    states = [
        hmm.align(model(x), model.topology, y) for x, y in zip(mfccs, transcripts, strict=True)
    ]
    ratemap_model = hmm.gmm.fit(list(map(frontend.ratemap, recordings)), states, rng=create_rng())
    tracker = fragments.tracker.fit(
        list(map(fragments.candidates, recordings[:30])), rng=create_rng()
    )
    slots = " ".join(f"({' | '.join(slot.words)})" for slot in read_grammar(GRID_GRAMMAR))
    with tempfile.TemporaryDirectory() as directory:
        Path(directory, "grid.gram").write_text(
            f"#JSGF V1.0;\ngrammar grid;\npublic <s> = {slots};\n"
        )
        decoder = Decoder(jsgf=f"{directory}/grid.gram", loglevel="FATAL")

    def decode_with_sphinx(audio: avflow.Audio) -> None:
        decoder.start_utt()
        decoder.process_raw((audio.samples * 10_000).astype("<i2").tobytes(), full_utt=True)
        decoder.end_utt()

    def decode_fragments(audio: avflow.Audio, transcript: avflow.Labels) -> None:
        ratemap, pitches = frontend.ratemap(audio), fragments.candidates(audio)
        grouped = fragments.group(ratemap, pitches, tracker(pitches))
        fragments.decode(ratemap, grouped, ratemap_model, model.topology, cue=transcript.spoken[1])

    clean, references = load_clips(harness, "test", 24)
    avflow_seconds = time_function(
        lambda: [hmm.decode(model(frontend.mfcc(item)), model.topology) for item in clean]
    )
    peer_seconds = time_function(lambda: list(map(decode_with_sphinx, clean)))
    yield format_comparison(
        "Words from clean audio, a clip", "pocketsphinx", avflow_seconds / 24, peer_seconds / 24
    )
    mixed = [
        mix.recordings(
            item, [clean[n - 11]], snr_db=6 - 3 * (n % 6), rng=create_rng(), overlap=True
        )  # type: ignore[arg-type]
        for n, item in enumerate(clean)
    ]
    avflow_seconds = time_function(
        lambda: list(map(decode_fragments, mixed, references, strict=True)), 2
    )
    peer_seconds = time_function(lambda: list(map(decode_with_sphinx, mixed)))
    yield format_comparison(
        "Fragment decoding, a mixture", "pocketsphinx", avflow_seconds / 24, peer_seconds / 24
    )


def measure_enhance(harness: Harness) -> Rows:
    clip = build_one_speaker_video(harness, 3)
    avflow_seconds = harness.time_command(
        *AVFLOW, "enhance", clip, "-o", "clean.mkv", "--overwrite"
    )
    peer_seconds = harness.time_command(
        harness.get_executable("peers"),
        BENCHMARKS_DIRECTORY / "peers" / "with_rnnoise.py",
        clip,
        "clean.mkv",
    )
    yield format_comparison(
        "`enhance`, 3 s, wall", "pyrnnoise and PyAV", avflow_seconds, peer_seconds
    )
    video, two_face_video = (
        build_one_speaker_video(harness, 120),
        build_two_face_video(harness, 120),
    )
    runs = [
        (
            harness.run(*AVFLOW, "enhance", video, "-o", "clean.mkv", "--overwrite").cpu_seconds,
            harness.run(
                *AVFLOW, "separate", two_face_video, "-o", harness.reset_directory("people")
            ).cpu_seconds,
            float(harness.run_peer("deepfilternet", video).stdout),
        )
        for _ in range(3)
    ]
    enhance_seconds, separate_seconds, peer_seconds = map(min, zip(*runs, strict=True))
    yield format_comparison(
        "`enhance`, 2 min", "DeepFilterNet3, audio only", enhance_seconds, peer_seconds
    )
    yield format_comparison(
        "`separate`, 2 min, two faces", "The same", separate_seconds, peer_seconds
    )


def measure_long_file(harness: Harness) -> Rows:
    for seconds, height in ((120, 288), (120, 1080), (900, 288)):
        video = build_one_speaker_video(harness, seconds, height)
        command = (*AVFLOW, "enhance", video, "-o", "clean.mkv", "--overwrite")
        serial_seconds, parallel_seconds = (
            harness.run(*command, f"-j{jobs}").wall_seconds for jobs in (1, 2)
        )
        label = f"`enhance`, {seconds // 60} min at {height}p, wall, `-j 2`"
        yield format_comparison(label, "`-j 1`", parallel_seconds, serial_seconds)


MEASUREMENTS = (
    measure_lip_tracking,
    measure_vsep_solver,
    measure_boundary_prediction,
    measure_signal_processing,
    measure_hmm_training,
    measure_word_decoding,
    measure_enhance,
    measure_long_file,
)
