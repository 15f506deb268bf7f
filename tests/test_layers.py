"""The import rules between avflow's packages, and between avflow and its plugins."""

import ast
import re
from typing import NamedTuple

import pytest

import avflow
from avflow.plugin.registry import Registry

# Each package of avflow imports only from those before it.
LAYERS = (
    "support storage algorithms types media cache plugin formats corpus graph execution export "
    "inference flows demo cli"
).split()


class Import(NamedTuple):
    """The dotted names, as tuples, of an importing package and of what it imports."""

    importer: tuple[str, ...]
    target: tuple[str, ...]


def list_imports(directory, package_name):
    imports = []
    for path in directory.rglob("*.py"):
        importer = (package_name, *path.relative_to(directory).parts[:-1])
        for statement in ast.walk(ast.parse(path.read_text("utf-8"))):
            imports += [Import(importer, target) for target in list_targets(statement, importer)]
    return imports


def list_targets(statement, importer):
    if isinstance(statement, ast.Import):
        return [tuple(alias.name.split(".")) for alias in statement.names]
    if not isinstance(statement, ast.ImportFrom):
        return []
    module = importer[: len(importer) - statement.level + 1] if statement.level else ()
    if statement.module:
        module += tuple(statement.module.split("."))
    return [(*module, alias.name) for alias in statement.names]


def is_allowed_in_plugin(plugin_import):
    importer, target = plugin_import
    if target[0] == "avflow":
        return len(target) == 1 or (len(target) == 2 and target[1] in avflow.__all__)
    return target[: len(importer)] == importer or target[:2] == (importer[0], "common")


@pytest.fixture(scope="module")
def core_imports(root):
    return list_imports(root / "avflow", "avflow")


@pytest.fixture(scope="module")
def nodes():
    return Registry().list_nodes(print)


def list_input_annotations(node):
    arguments = [*node.call_signature.inputs.values(), *node.fit_signature.inputs.values()]
    return [argument.annotation for argument in arguments]


def test_core_packages_import_only_lower_layers(core_imports):
    edges = {
        (importer[1], target[1])
        for importer, target in core_imports
        if len(importer) > 1 and target[0] == "avflow"
    }
    assert len(edges) > 30
    upward_edges = {edge for edge in edges if LAYERS.index(edge[0]) < LAYERS.index(edge[1])}
    assert upward_edges == set()


@pytest.mark.parametrize("module", [("avflow_plugins",), ("unittest", "mock")], ids=".".join)
def test_core_does_not_import_module(core_imports, module):
    assert [target for _, target in core_imports if target[: len(module)] == module] == []


@pytest.mark.parametrize(
    ("directory", "package_name"),
    [("plugins", "avflow_plugins"), ("examples/avflow_examples", "avflow_examples")],
)
def test_plugin_imports_only_public_api_common_and_itself(root, directory, package_name):
    imports = list_imports(root / directory, package_name)
    project_imports = [entry for entry in imports if entry.target[0].startswith("avflow")]
    assert project_imports
    assert [entry for entry in project_imports if not is_allowed_in_plugin(entry)] == []


def test_common_defines_no_nodes(root):
    paths = root.glob("plugins/common/*.py")
    assert [path.name for path in paths if "@node" in path.read_text("utf-8")] == []


def test_node_inputs_use_no_type_of_another_plugin(nodes):
    for node in nodes:
        plugin_names = re.findall(r"avflow_plugins\.(\w+)", repr(list_input_annotations(node)))
        assert set(plugin_names) <= {node.name.partition(".")[0]}, node.name


def test_types_in_node_signatures_are_public_and_documented(root, nodes):
    type_names = set()
    for node in nodes:
        annotations = repr([node.call_signature.output, *list_input_annotations(node)])
        type_names.update(re.findall(r"avflow(?:\.\w+)*\.([A-Z]\w+)", annotations))
    page = (root / "docs" / "values.md").read_text("utf-8")
    assert len(type_names) > 15
    assert type_names - set(avflow.__all__) == set()
    assert {name for name in type_names if f"`{name}`" not in page} == set()
