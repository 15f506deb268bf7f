"""PyTorch modules as values, ONNX files as nodes, Whisper, and the manual's page about them."""

import json
import re
import shlex
import shutil
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import avflow
from avflow.demo.examples import create_example
from avflow.plugin.codec import Serializer
from avflow.plugin.registry import Registry
from avflow.testing import check_node
from avflow_plugins import onnx as onnx_nodes

pytestmark = [
    pytest.mark.skipif(
        not all(map(find_spec, ("torch", "onnx", "transformers"))),
        reason="it needs the 'test-all' extra",
    ),
    pytest.mark.xdist_group("others"),
]
TINY = "openai/whisper-tiny"


@pytest.fixture(scope="module")
def tiny_model():
    try:
        return avflow.Pretrained(TINY).pin_revision()
    except avflow.UsageError:
        pytest.skip(f"{TINY} cannot be fetched")


def write_linear_graph(path, input_shape, weights):
    """Write an ONNX graph that reshapes its input to rows, and multiplies them by `weights`."""
    from onnx import TensorProto, helper, numpy_helper, save

    constants = {"rows": np.array([-1, len(weights)]), "weights": weights.astype("f4")}
    graph = helper.make_graph(
        [
            helper.make_node("Reshape", ["x", "rows"], ["flat"]),
            helper.make_node("MatMul", ["flat", "weights"], ["y"]),
        ],
        "linear",
        [helper.make_tensor_value_info("x", TensorProto.FLOAT, input_shape)],
        [helper.make_tensor_value_info("y", TensorProto.FLOAT, None)],
        [numpy_helper.from_array(value, name) for name, value in constants.items()],
    )
    save(helper.make_model(graph, ir_version=9, opset_imports=[helper.make_opsetid("", 17)]), path)
    return Path(path)


@pytest.mark.parametrize("shape", [["t", 48, 64], ["t", 1, 48, 64], [1, 1, 48, 64]])
def test_onnx_features_match_linear_projection(shape):
    weights = np.random.default_rng(0).normal(size=(48 * 64, 5))
    params = {"model": write_linear_graph("m.onnx", shape, weights), "mean": 0.5, "std": 2.0}
    features = check_node(onnx_nodes.features, params=params)
    frames = create_example(0)["mouth"].frames.reshape(-1, len(weights))
    assert np.allclose(features.values, (frames / 255 - 0.5) / 2 @ weights, atol=1e-3)


def test_onnx_scorer_applies_softmax():
    from scipy.special import softmax

    weights = np.random.default_rng(0).normal(size=(12, 3))
    params = {"model": write_linear_graph("s.onnx", ["t", 12], weights), "names": ("a", "b", "c")}
    posteriors = check_node(onnx_nodes.scorer, params=params).values
    expected = softmax(create_example(0)["features"].values @ weights, axis=1)
    assert np.allclose(posteriors, expected, atol=1e-5)


@pytest.fixture
def halving_graph():
    """It halves its input, and returns it as sources of 400 samples."""
    return write_linear_graph("h.onnx", [1, "n"], np.eye(400) / 2)


def test_onnx_separator_returns_first_source(halving_graph):
    audio = avflow.Audio(np.random.default_rng(0).normal(size=400), 16000)
    estimate = onnx_nodes.separator(audio, model=halving_graph, device="cpu")
    assert np.allclose(estimate.samples, audio.samples / 2)


def test_onnx_separator_rejects_output_of_wrong_length(halving_graph):
    audio = avflow.Audio(np.ones(40000), 16000)
    with pytest.raises(avflow.AvflowError, match="the output must have 40000 samples"):
        onnx_nodes.separator(audio, model=halving_graph, device="cpu")


def test_module_round_trips_with_tied_weights_and_without_pickle():
    import torch
    from torch import nn

    torch.manual_seed(0)
    tied = nn.Linear(8, 8)
    layers = [nn.Conv1d(5, 5, 3, padding=1), nn.BatchNorm1d(5), tied, nn.GELU(), tied]
    layers += [
        nn.TransformerEncoderLayer(8, 2, 16, batch_first=True),
        nn.LSTM(8, 4, batch_first=True),
    ]
    network, x = nn.Sequential(*layers), torch.randn(3, 5, 8)
    network(x)
    serializer = Serializer(Registry())
    stored = serializer.encode({"net": network.eval(), "half": x.bfloat16()})
    decoded = serializer.decode(stored)
    assert torch.equal(decoded["net"](x)[0], network(x)[0])
    assert torch.equal(decoded["half"], x.bfloat16())
    assert decoded["net"][2] is decoded["net"][4]
    decoded["net"].train()(x)[0].sum().backward()
    assert all(weight.grad is not None for weight in decoded["net"].parameters())
    with pytest.raises(avflow.UsageError, match="no loaded plugin defines"):
        serializer.decode(
            stored.replace(b'"torch.nn.modules.conv","Conv1d"', b'"subprocess","Popen"')
        )


def test_unserializable_module_fails_before_training(write):
    plugin = """
        import dataclasses, pathlib, torch, avflow
        @avflow.node
        @dataclasses.dataclass
        class net:
            network: torch.nn.Module
            @classmethod
            def fit(cls, n: avflow.Many[int]):
                network = torch.nn.Linear(1, 1)
                network.activation = lambda x: x
                network(torch.ones(1))
                pathlib.Path("trained").touch()
            def __call__(self, n: int) -> int: return n
    """
    graph = {"steps": {"out": {"map": "lab.net", "in": {"n": "corpus.n"}}}, "outputs": "out"}
    frame = pd.DataFrame({"id": ["a"], "n": [1], "split": ["train"]})
    result = avflow.run(graph, frame, plugins=[write("lab.py", plugin)], jobs=1).compute()
    assert "before training" in result.failures[0].message
    assert not Path("trained").exists()


def test_dataset_supports_multiprocess_data_loader(toy):
    from torch.utils.data import DataLoader

    data = avflow.load("toy.yaml", plugins=toy.plugins, jobs=1).dataset("corpus", ["scaled"])
    data[0]
    batches = list(DataLoader(data, batch_size=8, num_workers=2, shuffle=True))
    assert sum(batch["scaled"].sum().item() for batch in batches) == toy.total


def test_models_manual_commands_run(root, cli, demo, demo_cache, tiny_model, monkeypatch):
    shutil.copytree(demo.parent, "avflow-demo/corpus")
    monkeypatch.setenv("AVFLOW_CACHE", str(demo_cache))
    write_linear_graph(
        "lips.onnx", ["t", 48, 64], np.random.default_rng(0).normal(size=(48 * 64, 30))
    )
    blocks = re.findall(r"```(\w+)\n(.*?)```", (root / "docs" / "models.md").read_text(), re.DOTALL)
    outputs = []
    for language, code in blocks:
        if language != "sh":
            Path(code.split()[1]).write_text(code)
            continue
        process = cli(*shlex.split(code.replace("\\\n", ""))[1:], "-j1")
        assert process.code == 0, process.err
        outputs.append(process.out.splitlines())
    header, *seeds = (line.split() for line in outputs[0][1:4])
    frames = [float(row[header.index("frames")]) for row in seeds]
    assert min(frames) > 70
    assert seeds[0][1:] != seeds[1][1:]
    assert len(outputs) == 3
    assert np.load(next(Path("states/states").iterdir()))["values"].shape[1] == 384
    assert f"{TINY}@" in Path("states/run.json").read_text()


def test_real_subtitles_have_times_and_speakers(shared, tiny_model, cli, ffmpeg):
    clips = [shared / "data" / "footage" / "dev" / f"{name}.mp4" for name in ("p17_1", "p20_1")]
    trims = "".join(f"[{n}:v]trim=0:3.6[v{n}];[{n}:a]atrim=0:3.6[a{n}];" for n in range(2))
    joined = f"{trims}[v0][a0][v1][a1]concat=v=1:a=1"
    inputs = ["-i", clips[0], "-i", clips[1], "-filter_complex", joined]
    ffmpeg(*inputs, "-c:v", "mjpeg", "-q:v", 3, "-c:a", "flac", "x.mkv")
    process = cli("transcribe", "x.mkv", "-o", "x.json", "--model", TINY, "--language=en", "-j1")
    assert process.code == 0, process.err
    first, *_, last = json.loads(Path("x.json").read_text())["segments"]
    assert "representative" in first["text"].lower()
    assert first["end"] < 4 < last["end"] <= 7.3
    assert (first["person"], last["person"]) == (1, 2)


def test_viseme_model_trains_on_real_untranscribed_video(shared, tiny_model, cli):
    clips = [shared / "data" / "footage" / "train" / f"p0{n}_1.mp4" for n in (1, 2)]
    pd.DataFrame({"id": ["a", "b"], "video": clips, "split": "train", "end": 6}).to_csv("m.csv")
    process = cli(
        "fit", "visemes", "--corpus=m.csv", "-o", "m.model", f"--set=transcriber={TINY}", "-j1"
    )
    assert process.code == 0, process.err
    assert "recognized automatically" not in process.err
    assert len(avflow.load_model("m.model").fitted["unary"][("all",)].names) > 6
