"""Plugin files whose nodes start processes."""

import pandas as pd
import pytest

PLUGIN = """
    import multiprocessing

    from avflow import node

    from lab_helper import FACTOR

    def scale(value):
        return FACTOR * value

    @node
    def scale_in_subprocess(value: int, *, start_method: str | None) -> int:
        with multiprocessing.get_context(start_method).Pool(1) as pool:
            return pool.apply_async(scale, [value]).get(timeout=120)
"""
GRAPH = """
    avflow: 1
    steps:
      result: {map: csv.scale_in_subprocess, in: {value: corpus.value}}
    outputs: [result]
"""


@pytest.mark.parametrize(("start_method", "job_count"), [("null", 1), ("spawn", 2)])
def test_subprocess_imports_plugin_file_and_its_helper(spawn, write, start_method, job_count):
    # The file's name is also a module of the standard library.
    plugin_path = write("plugins/csv.py", PLUGIN)
    arguments = ["run", write("graph.yaml", GRAPH), "-o", "out", f"-j{job_count}"]
    arguments += ["--corpus", write("manifest.csv", "id,value\na,7\n"), "--plugin", plugin_path]
    arguments += [f"--set=result.with.start_method={start_method}"]
    for factor in (2, 30):
        write("plugins/lab_helper.py", f"FACTOR = {factor}")
        process = spawn(*arguments)
        assert process.code == 0, process.err
        assert list(pd.read_csv("out/result.csv")["value"]) == [7 * factor]
