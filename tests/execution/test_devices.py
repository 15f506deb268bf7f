"""Devices and GPU processes. The GPUs, and the libraries that report on them, are mocks."""

import os
import sys
from collections import Counter

import pandas as pd
import pytest

import avflow
from avflow.execution import devices
from avflow_plugins.common.onnx import open_session

FRAME = pd.DataFrame({"id": list("abcdefgh"), "n": range(8)})
LAB = """
import os, time
from pathlib import Path
from avflow import get_device, node

@node
def prepare(n: int) -> str:
    return f"{get_device()} {os.getpid()}"

@node
def infer(n: int, prepared: str, *, device: str, peer_count: int = 1) -> dict[str, str]:
    # Each process waits for its peers, so that a fast one cannot take every batch.
    Path(f"{os.getpid()}.started").touch()
    while len(list(Path().glob("*.started"))) < peer_count:
        time.sleep(0.01)
    gpu = os.environ.get("CUDA_VISIBLE_DEVICES", "all")
    return {"device": device, "gpu": gpu, "process": f"cpu {os.getpid()}", "prepared": prepared}

@node(backend="onnxruntime")
def declared(n: int) -> str:
    return get_device()

@node
def imported(n: int, *, device: str) -> str:
    if n < 0:
        import torch
    return device
"""


@pytest.fixture(autouse=True)
def isolate_devices(monkeypatch):
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    monkeypatch.delenv("AVFLOW_DEVICE", raising=False)
    devices._is_supported.cache_clear()
    yield
    devices._is_supported.cache_clear()


@pytest.fixture
def two_gpus(write, monkeypatch):
    program = write("bin/nvidia-smi", "#!/bin/sh\necho 'GPU 0: Mock'; echo 'GPU 1: Mock'")
    program.chmod(0o755)
    monkeypatch.setenv("PATH", f"{program.parent}{os.pathsep}{os.environ['PATH']}")


def run_inference(write, peer_count=1, **options):
    inputs = {"n": "corpus.n", "prepared": "prepared"}
    steps = {
        "prepared": {"map": "lab.prepare", "in": {"n": "corpus.n"}},
        "out": {"map": "lab.infer", "in": inputs, "with": {"peer_count": peer_count}},
    }
    steps["out"]["timeout"] = 60
    graph = {"steps": steps, "outputs": ["out"]}
    result = avflow.run(graph, FRAME, plugins=[write("lab.py", LAB)], **options).compute()
    assert not result.failures
    return result["out"].astype(str)


def assert_one_process_per_gpu(table, expected_gpus):
    assert set(table.device) == {"cuda"}
    assert Counter(gpu for gpu, _ in set(zip(table.gpu, table.process, strict=True))) == Counter(
        expected_gpus
    )
    assert all(prepared.startswith("cpu") for prepared in table.prepared)
    assert set(table.process).isdisjoint(table.prepared)


@pytest.mark.usefixtures("two_gpus")
def test_each_local_gpu_has_one_process(write):
    assert_one_process_per_gpu(run_inference(write, peer_count=2, jobs=3), ["0", "1"])


@pytest.mark.usefixtures("two_gpus")
@pytest.mark.parametrize("expected_gpus", [["5"], ["5", "3"]])
def test_each_gpu_of_dask_worker_has_one_process(write, monkeypatch, expected_gpus):
    from distributed import LocalCluster

    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "5,3")
    with LocalCluster(
        n_workers=1,
        threads_per_worker=3,
        processes=False,
        host="127.0.0.1",
        protocol="tcp://",
        dashboard_address="127.0.0.1:0",
        worker_dashboard_address="127.0.0.1:0",
        resources={"GPU": len(expected_gpus)},
    ) as cluster:
        table = run_inference(write, peer_count=len(expected_gpus), scheduler=cluster)
    assert_one_process_per_gpu(table, expected_gpus)


@pytest.fixture
def run_node(cli, write):
    """Run a node of `LAB` with the command line, and return the command's result."""

    def run(name, *options):
        graph = f"steps: {{out: {{map: lab.{name}, in: {{n: corpus.n}}}}}}\noutputs: [out]"
        corpus_path = write("corpus.csv", "id,n\na,1\n")
        arguments = ["--corpus", corpus_path, "--plugin", write("lab.py", LAB), "-j1", *options]
        return cli("run", write("g.yaml", f"avflow: 2\n{graph}"), "-o", "out", *arguments)

    return run


@pytest.mark.usefixtures("two_gpus")
@pytest.mark.parametrize(
    ("name", "provider", "options", "expected"),
    [
        ("declared", "CUDAExecutionProvider", [], "cuda"),
        ("declared", "CPUExecutionProvider", [], "cpu"),
        ("declared", "CUDAExecutionProvider", ["--device=cpu"], "cpu"),
        ("declared", "CPUExecutionProvider", ["--device=cuda"], "cuda"),
        ("imported", "CUDAExecutionProvider", [], "cpu"),
    ],
)
def test_device_follows_library_support_unless_overridden(
    run_node, write, monkeypatch, name, provider, options, expected
):
    write("site/torch.py", "class cuda: is_available = bool")
    path = write("site/onnxruntime.py", f"def get_available_providers(): return ['{provider}']")
    monkeypatch.setenv("PYTHONPATH", str(path.parent))
    result = run_node(name, *options)
    assert result.code == 0, result.err
    assert pd.read_csv("out/out.csv").value.item() == expected
    assert "AVFLOW_DEVICE" not in os.environ


@pytest.mark.usefixtures("two_gpus")
def test_requested_gpu_that_is_hidden_is_rejected(run_node, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    result = run_node("declared", "--device=cuda")
    assert (result.code, "the device 'cuda' was requested" in result.err) == (2, True)


def test_apple_silicon_selects_mps_except_for_ctranslate2(monkeypatch):
    monkeypatch.setattr(sys, "platform", "darwin")
    monkeypatch.setattr("platform.machine", lambda: "arm64")
    assert devices.select_device("auto", None) == "mps"
    assert devices.select_device("auto", "ctranslate2") == "cpu"


@pytest.mark.parametrize(
    ("device", "expected"),
    [("cuda", "CUDAExecutionProvider"), ("mps", "CoreMLExecutionProvider")],
)
def test_onnx_session_uses_provider_of_running_node(monkeypatch, device, expected):
    monkeypatch.setattr("avflow_plugins.common.onnx.get_device", lambda: device)
    monkeypatch.setattr("onnxruntime.InferenceSession", lambda *_, providers: providers)
    assert open_session(b"") == [expected, "CPUExecutionProvider"]
