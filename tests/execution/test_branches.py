"""The independent steps of one utterance use the processes that would otherwise be idle."""

import avflow

PLUGIN = """
    import os
    import time
    from pathlib import Path

    from avflow import node

    @node
    def wait_for_peer(directory: str, *, name: str) -> int:
        Path(directory, name).touch()
        while len(os.listdir(directory)) < 2:
            time.sleep(0.01)
        return os.getpid()

    @node
    def count_distinct(first: int, second: int) -> int:
        return len({first, second})
"""
GRAPH = """
    avflow: 2
    steps:
      first: {map: lab.wait_for_peer, in: {directory: corpus.name}, with: {name: a}, timeout: 60}
      second: {map: lab.wait_for_peer, in: {directory: corpus.name}, with: {name: b}, timeout: 60}
      process_count: {map: lab.count_distinct, in: {first: first, second: second}}
    outputs: [process_count]
"""


def test_independent_steps_of_one_utterance_run_concurrently(write, tmp_path):
    (tmp_path / "markers").mkdir()
    flow = avflow.load(write("g.yaml", GRAPH), plugins=[write("lab.py", PLUGIN)], jobs=2)
    result = flow.run(write("m.csv", "id,name\na,markers")).compute()
    assert result["process_count"]["value"].tolist() == [2]
