"""The benchmark graphs, with each kind of system."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.io import wavfile

import avflow
from avflow import AvflowError
from avflow_plugins import benchmark, metrics

PLUGIN = """
from avflow import Audio, Video, node

@node(stage="separator")
def halve(audio: Audio) -> Audio:
    return Audio(audio.samples / 2, audio.rate, audio.start)

@node(stage="source_separator")
def repeat(audio: Audio, mouths: list[Video]) -> list[Audio]:
    return [audio for mouth in mouths if mouth.size == (96, 96)]
"""


def write_wav(path, samples, sample_rate=16000):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    wavfile.write(path, sample_rate, np.asarray(samples, np.float32))


def read_speech(demo, index, sample_rate=16000):
    path = demo.with_name(f"synthetic0{index}.mkv")
    return avflow.open_audio(path, 0, 1.2, rate=sample_rate).samples


def add_noise(samples, snr_db):
    """Add noise that is orthogonal to `samples`, so that the SI-SDR is exactly `snr_db`."""
    noise = np.random.default_rng(0).standard_normal(len(samples))
    noise -= samples * (noise @ samples) / (samples @ samples)
    return samples + noise * np.linalg.norm(samples) / np.linalg.norm(noise) / 10 ** (snr_db / 20)


@pytest.fixture
def run_benchmark(cli, write):
    plugin_path = write("lab.py", PLUGIN)

    def run_graph(graph, *settings):
        options = [f"--set={setting}" for setting in settings]
        result = cli(
            "run", graph, "--corpus=data", "-oout", "-j1", "--plugin", plugin_path, *options
        )
        assert result.code == 0, result.err
        return pd.read_csv("out/table.csv", index_col="system"), result.err

    return run_graph


def test_enhancement_scores_each_system_and_computes_only_an_added_one(demo, run_benchmark):
    speech = read_speech(demo, 0)
    write_wav("data/clean/a.wav", speech)
    write_wav("data/noisy/a.wav", add_noise(speech, 5))
    write_wav("other/a_enhanced.wav", add_noise(speech, 20))
    table, _ = run_benchmark("benchmark_enhancement", "systems=lab.halve")
    assert table.index.tolist() == ["unprocessed", "avflow", "lab.halve"]
    assert table.si_sdr["unprocessed"] == pytest.approx(5, abs=1e-3)
    assert table.si_sdr_improvement["lab.halve"] == pytest.approx(0, abs=1e-3)
    (enhanced,) = avflow.enhance(["data/noisy/a.wav"], "enhanced.wav", jobs=1)
    command_score = metrics.si_sdr(*map(avflow.open_audio, (enhanced.output, "data/clean/a.wav")))
    assert table.si_sdr["avflow"] == pytest.approx(command_score, abs=0.1)

    table, log = run_benchmark("benchmark_enhancement", "systems=[lab.halve, other]")
    assert table.si_sdr_improvement["other"] == pytest.approx(15, abs=1e-3)
    assert "Computed 3 results" in log  # Its estimate, its score and its row.


def test_separation_finds_the_best_permutation_at_the_corpus_sample_rate(demo, run_benchmark):
    sources = [read_speech(demo, index, 8000) for index in (0, 1)]
    write_wav("data/tt/mix/a_1_b_-1.wav", sum(sources), 8000)
    for number, source in enumerate(sources, 1):
        write_wav(f"data/tt/s{number}/a_1_b_-1.wav", source, 8000)
        write_wav(f"other/a_1_b_-1_est{3 - number}.wav", add_noise(source, 10 * number), 8000)
    table, _ = run_benchmark("benchmark_separation", "systems=other/")
    assert table.si_sdr["other/"] == pytest.approx(15, abs=1e-3)
    assert table.si_sdr_improvement["unprocessed"] == 0
    assert table.si_sdr_improvement["avflow"] != 0

    Path("data/mouths").mkdir()
    for name in "ab":
        frames = np.random.default_rng(0).integers(256, size=(30, 96, 96), dtype=np.uint8)
        np.savez(f"data/mouths/{name}.npz", data=frames)
    table, _ = run_benchmark("benchmark_separation", "systems=[other/, lab.repeat]")
    assert table.si_sdr["other/"] == pytest.approx(15, abs=1e-3)
    assert table.ordered_si_sdr_improvement["other/"] < -10
    assert table.si_sdr_improvement["lab.repeat"] == pytest.approx(0, abs=0.5)


def test_others_models_are_scored_from_onnx_files(demo, run_benchmark):
    onnx = pytest.importorskip("onnx")
    model = onnx.parser.parse_model(
        """<ir_version: 8, opset_import: ["" : 17]>
        split (float[1, N] x) => (float[2, N] y) {
            positive = Relu(x)
            negative = Sub(x, positive)
            y = Concat<axis = 0>(positive, negative)
        }"""
    )
    onnx.save(model, "split.onnx")
    speech = read_speech(demo, 0)
    for part, samples in {"mix": speech, "s1": speech.clip(max=0), "s2": speech.clip(0)}.items():
        write_wav(f"data/{part}/a.wav", samples)
    table, _ = run_benchmark("benchmark_separation", "system=split.onnx")
    assert table.si_sdr["split.onnx"] == 100
    Path("data/manifest.csv").write_text("id,noisy,clean\na,mix/a.wav,s2/a.wav\n")
    Path("out").rename("separation")
    table, _ = run_benchmark("benchmark_enhancement", "system=split.onnx")
    assert table.si_sdr["split.onnx"] == 100


@pytest.mark.parametrize(
    "names",
    [
        ["s1/a1.wav", "s2/a1.wav", "s1/a10.wav"],
        ["a1_s1.wav", "a1_s2.wav", "a1_mix.wav", "a10_s1.wav"],
        ["a1/s0_estimate.wav", "a1/s1_estimate.wav", "a1/s0.wav", "a1/mixture.wav"],
    ],
)
def test_precomputed_sources_selects_only_the_estimates(names):
    for index, name in enumerate(names):
        write_wav(f"other/{name}", np.full(100, index / 8))
    estimates = benchmark.precomputed_sources("a1", directory=Path("other"))
    assert [estimate.samples[50] for estimate in estimates] == [0, 1 / 8]


def test_precomputed_rejects_missing_and_ambiguous_files():
    write_wav("other/a_first.wav", np.zeros(100))
    write_wav("other/a_second.wav", np.zeros(100))
    with pytest.raises(AvflowError, match=r"got a_first\.wav, a_second\.wav"):
        benchmark.precomputed("a", directory=Path("other"))
    with pytest.raises(AvflowError, match="got none"):
        benchmark.precomputed("b", directory=Path("other"))
