"""The published JSON Schema is current, accepts the built-in graphs and rejects invalid ones."""

import json

import pytest
import yaml
from jsonschema import Draft202012Validator

from avflow.graph.load import BUILT_IN_DIRECTORY, list_built_in_graphs
from avflow.graph.schema import build_graph_schema
from avflow.plugin.registry import Registry


@pytest.fixture(scope="module")
def published_schema(root):
    return json.loads((root / "docs" / "graph.schema.json").read_text())


def test_published_schema_is_current(published_schema):
    nodes = Registry().list_nodes(print)
    built_in_nodes = [node for node in nodes if not node.name.startswith("examples.")]
    assert published_schema == build_graph_schema(built_in_nodes)


def test_schema_command_prints_valid_schema(cli):
    Draft202012Validator.check_schema(json.loads(cli("schema").out))


@pytest.mark.parametrize("name", list_built_in_graphs())
def test_schema_accepts_built_in_graph(published_schema, name):
    graph = yaml.safe_load((BUILT_IN_DIRECTORY / f"{name}.yaml").read_text())
    Draft202012Validator(published_schema).validate(graph)


@pytest.mark.parametrize(
    ("step", "is_valid"),
    [
        ({"map": "mylab.dct", "with": {"anything": 1}}, True),
        ({"map": "$node", "batch": "$size", "resources": {"GPU": "$gpus"}, "by": None}, True),
        ({"mpa": "x.y"}, False),
        ({"map": "x.y", "batch": 0}, False),
        ({"map": "x.y", "in": {"audio": {"all": "a", "splt": "train"}}}, False),
        ({"map": "features.dct", "with": {"keep": 0}}, False),
        ({"switch": "$method", "cases": {"a": {"mpa": "x.y"}}}, False),
    ],
)
def test_schema_validates_step(published_schema, step, is_valid):
    graph = {"avflow": 2, "steps": {"a": step}}
    assert Draft202012Validator(published_schema).is_valid(graph) == is_valid
