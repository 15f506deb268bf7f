"""The libraries that a command loads decide its time on a short clip."""

import sys


def test_enhance_of_short_clip_runs_in_process_without_numba_or_dask(shared, spawn):
    clip = shared / "data/faces/unlabelled_1.mpg"
    arguments = ("-X", "importtime", "-m", "avflow", "enhance", clip, "-o", "out.mkv")
    result = spawn(*arguments, program=[sys.executable])
    assert result.code == 0
    modules = {line.rpartition("|")[2].strip() for line in result.err.splitlines()}
    # A worker process does not report its imports, so ONNX Runtime shows where the nodes ran.
    assert modules & {"onnxruntime", "numba", "dask", "pandas"} == {"onnxruntime"}
