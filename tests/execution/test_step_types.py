"""What each step type computes, on values whose results are easy to verify."""

import dask
import numpy as np
import pytest

import avflow

ROWS = [(1, "a", "train"), (3, "a", "train"), (10, "b", "train"), (30, "b", "train")]
ROWS += [(4, "a", "dev"), (24, "b", "dev"), (7, "a", "test"), (50, "b", "test")]


@pytest.fixture
def flow(toy, write):
    lines = [
        f"u{index},{value},{speaker},{split}" for index, (value, speaker, split) in enumerate(ROWS)
    ]
    write("m.csv", "\n".join(["id,n,speaker,split", *lines]))

    def load(text, **options):
        graph = write("g.yaml", f"avflow: 1\n{text}")
        return avflow.load(graph, plugins=toy.plugins, **{"jobs": 1} | options)

    return load


FIT_GRAPH = """
steps:
  model: {fit: sums.center, split: train, by: speaker, in: {value: corpus.n}}
  centered: {apply: model, in: {value: corpus.n}}
outputs: [{step: centered, split: test}]
"""


def test_fit_by_speaker_uses_each_speakers_training_split(flow):
    table = flow(FIT_GRAPH).run("m.csv").compute()["centered"]
    assert table[["id", "value"]].values.tolist() == [["u6", 5], ["u7", 30]]


def test_function_replaces_trainable_node(flow):
    swapped = flow(FIT_GRAPH).set({"model.with.bias": 1}).set({"model.fit": "maths.scale"})
    with pytest.raises(avflow.UsageError, match="unknown parameter 'bias'"):
        swapped.check()
    table = flow(FIT_GRAPH).set({"model.fit": "maths.scale"}).run("m.csv").compute()["centered"]
    assert table["value"].tolist() == [14, 100]


def test_step_varies_only_over_upstream_axes(flow, toy):
    graph = """
sweep: {factor: [1, 2, 3], method: [near, far]}
steps:
  scaled: {map: maths.scale, in: {value: corpus.n}, with: {factor: $factor}}
  gap:
    switch: $method
    map: sums.distance
    in: {value: scaled}
    cases: {near: {with: {to: 7}}}
    otherwise: {with: {to: 1000}}
  table: {reduce: report.mean, split: test, in: {values: gap}}
outputs: [table]
"""
    table = flow(graph).run("m.csv").compute()["table"].set_index(["factor", "method"])
    assert toy.calls() == {"scale": 3 * 2}
    assert table.loc[(2, "near"), "mean"] == (7 + 93) / 2
    assert table.loc[(3, "far"), "mean"] == 1000 - (21 + 150) / 2
    assert set(table["used"]) == {2}


def test_select_tunes_on_dev_and_reports_on_test(flow):
    graph = """
sweep: {bias: [0, 3, 20]}
steps:
  model: {fit: sums.center, split: train, in: {value: corpus.n}, with: {bias: $bias}}
  centered: {apply: model, in: {value: corpus.n}}
  error: {map: sums.distance, in: {value: centered}, with: {to: -17}}
  best: {select: error, over: [bias], split: dev, best: min, take: centered}
outputs: [{step: best, split: test}]
"""
    result = flow(graph).run("m.csv").compute()
    assert result.winners == {"best": [{"bias": 20}]}
    assert result["best"]["value"].tolist() == [7 - 31, 50 - 31]


def test_all_edge_gives_other_utterances_of_split(flow):
    graph = """
steps:
  rest: {map: sums.sum_others, in: {value: corpus.n, rest: {all: corpus.n, split: same}}}
outputs: [rest]
"""
    values = flow(graph).run("m.csv").compute()["rest"]["value"].tolist()
    assert values == [43, 41, 34, 14, 24, 4, 50, 7]


def test_rng_depends_on_seed_and_utterance_but_not_parameters(flow):
    graph = """
sweep: {offset: [0, 10]}
steps:
  draw: {map: sums.draw, in: {value: corpus.n}, with: {offset: $offset}}
outputs: [draw]
"""
    first, second = flow(graph).run("m.csv").compute()["draw"]["value"].values.reshape(2, -1)
    assert np.allclose(second - first, 10)
    assert len(set(first)) == len(ROWS)
    reseeded = flow(graph).set({"seed": 1}).run("m.csv").compute()["draw"]["value"]
    assert set(reseeded).isdisjoint(first)


def test_include_takes_inputs_parameters_and_overrides(flow, write):
    write(
        "inner.yaml",
        """
        avflow: 1
        params: {factor: 2}
        steps:
          source: {map: sums.distance, in: {value: corpus.n}, with: {to: 999}}
          scaled: {map: maths.scale, in: {value: source}, with: {factor: $factor}}
        """,
    )
    graph = """
sweep: {factor: [5, {value: 6, if: null}]}
steps:
  doubled: {map: maths.scale, in: {value: corpus.n}}
  part: {include: inner.yaml, in: {source: doubled}, with: {factor: $factor}}
  total: {reduce: sums.total, in: {values: part.scaled}}
outputs: [total]
"""
    assert flow(graph).run("m.csv").compute()["total"]["value"].tolist() == [129 * 10]
    changed = flow(graph).set({"part.scaled.with.factor": 7})
    assert changed.run("m.csv").compute()["total"] == 129 * 14


def test_sweep_points_are_reduced_over_same_utterances(toy):
    (toy.directory / "raise").touch()
    step = (
        "{switch: $m, in: {value: number}, cases: {a: {map: maths.scale}, b: {map: sums.distance}}}"
    )
    settings = {"sweep.m": ["a", "b"], "total.reduce": "report.mean"}
    toy.edit("toy.yaml", "{map: maths.scale, in: {value: number}}", step)
    table = avflow.run("toy.yaml", "corpus", settings, plugins=toy.plugins, jobs=1).compute()[
        "total"
    ]
    assert table[["expected", "used", "failed"]].values.tolist() == [[40, 39, 1]] * 2
    assert table["mean"].tolist() == pytest.approx([2 * 760 / 39, 760 / 39])


def test_run_is_a_lazy_dask_collection(flow, toy):
    lazy = flow(FIT_GRAPH).run("m.csv")
    assert toy.calls() == {}
    (result,) = dask.compute(lazy)
    assert result["centered"]["value"].tolist() == [5, 30]


def test_compute_submits_batches_to_given_client(flow):
    from distributed import Client, get_task_stream

    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "processes": False}
    options |= {"protocol": "tcp://", "worker_dashboard_address": "127.0.0.1:0"}
    with Client(n_workers=1, threads_per_worker=1, **options) as client, get_task_stream() as tasks:
        result = flow(FIT_GRAPH, jobs=None).run("m.csv").compute(client)
    assert result["centered"]["value"].tolist() == [5, 30]
    assert tasks.data
