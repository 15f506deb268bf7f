"""Runs, bags and data sets as Dask collections."""

import pickle
import warnings

import dask
import dask.bag
import pytest

import avflow

LOOPBACK_CLUSTER_OPTIONS = {
    "host": "127.0.0.1",
    "protocol": "tcp://",
    "processes": False,
    "dashboard_address": "127.0.0.1:0",
    "worker_dashboard_address": "127.0.0.1:0",
}
FIT_SETTINGS = {
    "steps.model": {"fit": "sums.center", "split": "train", "in": {"value": "scaled"}},
    "steps.centered": {"apply": "model", "in": {"value": "scaled"}},
}
SELECT_SETTINGS = {
    "sweep.factor": [2, 3],
    "scaled.with.factor": "$factor",
    "steps.best": {"select": "scaled", "over": ["factor"], "split": "dev", "best": "max"},
    "outputs": [{"step": "best", "split": "test"}],
}


@pytest.fixture
def flow(toy):
    return avflow.load("toy.yaml", plugins=toy.plugins, jobs=2)


@pytest.fixture
def client():
    from distributed import Client

    with Client(n_workers=1, threads_per_worker=1, **LOOPBACK_CLUSTER_OPTIONS) as client:
        yield client


def select_tasks(keys, name):
    return [key for key in keys if dask.utils.key_split(key) == name]


def test_graph_fuses_chains_and_has_only_needed_dependencies(flow, toy):
    graph = flow.set(FIT_SETTINGS).run("corpus", ["centered"]).__dask_graph__()
    dependencies = {key: dask.core.get_dependencies(graph, key) for key in graph}
    chain_keys = select_tasks(graph, "number+scaled")
    (fit_key,) = select_tasks(graph, "model")
    apply_keys = select_tasks(graph, "centered")

    assert toy.calls() == {}
    assert 1 < len(chain_keys) < toy.count
    assert len(select_tasks(dependencies[fit_key], "number+scaled")) > len(chain_keys) / 2
    assert len(apply_keys) == len(chain_keys)
    for key in apply_keys:
        assert fit_key in dependencies[key]
        assert len(select_tasks(dependencies[key], "number+scaled")) == 1


def test_graph_of_cached_run_has_only_the_result_task(flow):
    flow.jobs = 1
    flow.run("corpus").compute()
    assert len(flow.run("corpus").__dask_graph__()) == 1


def test_graph_with_select_holds_candidates_and_computes_winner(flow, toy):
    flow.jobs = 1
    lazy = flow.set(SELECT_SETTINGS).run("corpus")
    assert select_tasks(lazy.__dask_graph__(), "number+scaled")
    assert toy.calls() == {}
    (result,) = dask.compute(lazy, scheduler="sync")
    assert result.winners == {"best": [{"factor": 3}]}


def test_reduce_task_size_is_independent_of_sweep_size(flow):
    def measure_largest_task(point_count):
        settings = {"sweep.k": [*range(point_count)], "scaled.with.factor": "$k"}
        graph = flow.set(settings).run("corpus").__dask_graph__()
        return max(len(pickle.dumps(graph[key][1])) for key in select_tasks(graph, "total"))

    assert measure_largest_task(60) < 1.2 * measure_largest_task(2)


@pytest.mark.parametrize("scheduler", ["threads", "sync"])
def test_run_on_named_scheduler_continues_after_failure(flow, toy, scheduler):
    toy.inject_fault("raise")
    (result,) = dask.compute(flow.run("corpus"), scheduler=scheduler)
    assert result["total"] == toy.total - 40
    assert [failure.item for failure in result.failures] == ["20"]
    assert toy.calls()["scale"] == 40
    assert result.computed["scaled"] == 39

    toy.clear_fault("raise")
    assert flow.run("corpus").compute(scheduler=scheduler)["total"] == toy.total


def test_persisted_run_is_not_computed_again(flow, toy, client):
    assert flow.run("corpus").persist().compute()["total"] == toy.total
    assert toy.calls()["scale"] == 40


def test_result_is_returned_from_cluster(flow, toy, client):
    (result,) = dask.compute(flow.run("corpus"))
    assert result["total"] == toy.total


def test_graph_after_failure_shares_no_key_with_first_graph(flow, toy):
    """A cluster would confuse such a task with the cancelled one."""
    graphs = []

    def get_and_record(graph, keys):
        graphs.append(graph)
        return dask.get(graph, keys)

    toy.inject_fault("raise")
    flow.jobs = 1
    assert flow.run("corpus").compute(scheduler=get_and_record)["total"] == toy.total - 40
    first_graph, second_graph = graphs
    assert first_graph.keys() & second_graph.keys() == set()


def test_bag_computes_partitions_on_demand(flow, toy):
    bag = flow.bag("corpus", "scaled")
    assert isinstance(bag, dask.bag.Bag)
    assert toy.calls() == {}
    with dask.config.set(scheduler="threads"):
        assert bag.take(1) == (("00", 0),)
        assert toy.calls()["scale"] == toy.count // bag.npartitions == 2
        assert bag.pluck(1).sum().compute() == toy.total
    assert toy.calls()["scale"] == toy.count - 2


def test_bag_computed_twice_calls_no_node_again(flow, toy):
    bag = flow.set(FIT_SETTINGS).bag("corpus", "centered")
    values = bag.compute(scheduler="threads")
    assert toy.calls() == {"read": 40, "scale": 40, "fit": 1}
    assert bag.compute(scheduler="threads") == values
    assert toy.calls() == {}


def test_bag_reuses_results_of_a_later_run(flow, toy, monkeypatch):
    bag = flow.bag("corpus", "scaled")
    flow.jobs = 1
    flow.run("corpus").compute()
    toy.calls()
    monkeypatch.setattr(avflow.Flow, "_open_job", None)  # The bag must start no run either.
    assert bag.pluck(1).sum().compute(scheduler="sync") == toy.total
    assert toy.calls() == {}


def test_bag_recomputes_results_that_left_the_cache(flow, toy, cli):
    flow.jobs = 1
    flow.run("corpus", ["scaled"]).compute()
    bag = flow.bag("corpus", "scaled")
    cli("gc", "--all")
    assert bag.pluck(1).sum().compute(scheduler="sync") == toy.total


def test_bag_omits_failed_item_with_warning(flow, toy):
    toy.inject_fault("raise")
    with pytest.warns(UserWarning, match="20 is left out: ValueError: value must not be 20"):
        assert len(flow.bag("corpus", "scaled").compute(scheduler="sync")) == 39


def test_bag_fits_once_after_tolerated_failure(flow, toy):
    toy.inject_fault("raise")
    flow = flow.set(FIT_SETTINGS).set({"model.tolerate": 0.1})
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", UserWarning)
        pairs = flow.bag("corpus", "centered").compute(scheduler="threads")
    assert "20 is left out: ValueError: value must not be 20" in [str(w.message) for w in caught]
    assert toy.calls()["fit"] == 1

    flow.jobs = 1
    table = flow.run("corpus", ["centered"]).compute()["centered"]
    assert pairs == list(zip(table["id"], table["value"], strict=True))


def test_dataset_has_each_step_for_each_utterance_of_split(flow):
    flow.jobs = 1
    dataset = flow.dataset("corpus", ["number", "scaled"], split="train")
    assert 20 < len(dataset) < 40
    assert list(dataset) == [
        {"id": item_id, "number": int(item_id), "scaled": 2 * int(item_id)}
        for item_id in dataset.ids
    ]


def test_dataset_applies_sweep_point_only_to_steps_that_vary(flow):
    flow.jobs = 1
    flow = flow.set({"sweep": {"by": [2, 5]}, "scaled.with.factor": "$by"})
    item = flow.dataset("corpus", ["number", "scaled"], at={"by": 5})[7]
    assert item == {"id": "07", "number": 7, "scaled": 35}
    with pytest.raises(avflow.UsageError, match="does not vary over 'bye'"):
        flow.dataset("corpus", ["number", "scaled"], at={"by": 5, "bye": 1})


def test_step_runs_only_on_worker_with_its_resources(flow, toy, client):
    from distributed import get_task_stream

    flow = flow.set({"scaled.resources": {"GPU": 1}})
    flow.wait = 0.5
    with pytest.raises(avflow.AvflowError, match=r"no worker can take scaled; .* GPU=1"):
        flow.run("corpus").compute(client)
    assert toy.calls() == {"read": 40}

    cluster = client.cluster
    spec = next(iter(cluster.worker_spec.values()))
    cluster.worker_spec["gpu"] = spec | {"options": spec["options"] | {"resources": {"GPU": 1}}}
    cluster.scale(2)
    flow.wait = 60
    with get_task_stream() as tasks:
        assert flow.run("corpus").compute(client)["total"] == toy.total
    addresses = {task["worker"] for task in tasks.data if task["key"][0].startswith("scaled")}
    assert addresses == {cluster.workers["gpu"].address}


def test_cluster_without_workers_raises_after_timeout(flow, client):
    client.cluster.scale(0)
    client.cluster.sync(client.cluster._correct_state)
    flow.wait = 0.5
    with pytest.raises(avflow.AvflowError, match="the cluster has no workers"):
        flow.run("corpus").compute(client)
