"""A graph file gives the intended values, or an error with the file and the line."""

import json
import resource
from pathlib import Path
from typing import Annotated, Literal

import pytest
import yaml
from annotated_types import Gt
from hypothesis import given
from hypothesis import strategies as st

import avflow
from avflow.graph.load import BUILT_IN_DIRECTORY, list_built_in_graphs
from avflow.graph.parameters import bind_parameters
from avflow.graph.yaml_reader import parse_yaml
from avflow.plugin.signatures import Argument

PLUGIN = """
from avflow import node

@node
def echo(id: str, *, real: float = 0, count: int = 0, text: str = "", flag: bool = True) -> list:
    return [real, count, text, flag]
"""
HEADER = "avflow: 2\nsteps:\n"


def format_graph(parameters="{}", *, node="lab.echo", source="corpus.id", output="a", extra=""):
    """Return a graph whose step starts on line 3. `extra` is line 6, inside that step."""
    return (
        f"{HEADER}  a:\n    map: {node}\n    with: {parameters}\n    {extra}\n"
        f"    in: {{id: {source}}}\noutputs: [{output}]\n"
    )


@pytest.fixture
def load_parameters(write):
    def load(content):
        Path("g.yaml").write_bytes(content)
        (instance,) = avflow.load("g.yaml", plugins=[write("lab.py", PLUGIN)]).check()
        return instance.params

    return load


@pytest.mark.parametrize(
    ("name", "literal", "expected"),
    [
        ("real", "1e-3", 0.001),
        ("real", "2", 2.0),
        ("count", "010", 10),
        ("count", "08", 8),
        ("count", "1e3", 1000),
        ("text", "010", "010"),
        ("text", "no", "no"),
        ("text", "1.10", "1.10"),
        ("text", "1e3", "1e3"),
        ("text", "12:30", "12:30"),
        ("flag", "no", False),
        ("flag", "False", False),
    ],
)
def test_scalar_is_converted_by_parameter_type(load_parameters, name, literal, expected):
    value = load_parameters(format_graph(f"{{{name}: {literal}}}").encode())[name]
    assert repr(value) == repr(expected)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_graph_is_read_in_any_supported_encoding(load_parameters, encoding, newline):
    content = format_graph("{text: café}").replace("\n", newline).encode(encoding)
    assert load_parameters(content)["text"] == "café"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "g.yaml:1: the file is empty"),
        ("steps: {a: {}}", "g.yaml:1: the graph must state its format: add 'avflow: 2'"),
        ("avflow: 3\nsteps: {}", "g.yaml:1: graph format 3 needs a newer avflow"),
        (HEADER + "  a: {}\n  a: {}", "g.yaml:4: the key 'a' is repeated"),
        (HEADER + "  a: {include: g.yaml}", "g.yaml:3: a: the includes form a cycle"),
        (HEADER + "  a: {include: vsep,\n    in: [x]}", "g.yaml:4: a: 'in' must be a mapping"),
        (HEADER + "\ta: 1", "g.yaml:3: "),
        (HEADER + "  - a", "g.yaml:2: the graph: 'steps' must be a mapping"),
        ("avflow: 2\nsteps: !custom {}", "g.yaml:2: tags are not allowed"),
        ("avflow: 2\nsteps: &a {b: *a}", "an alias is recursive"),
        (format_graph("{rael: 1}"), "g.yaml:5: a: unknown parameter 'rael'; did you mean 'real'?"),
        (format_graph("{count: 1.5}"), "g.yaml:5: a: parameter 'count': "),
        (format_graph("{real: $x}"), "g.yaml:5: '$x' is not in sweep or params"),
        (format_graph("{real: ${x}}"), "write $name, not ${name}"),
        (format_graph(node="lab.ecko"), "g.yaml:4: a: unknown node 'lab.ecko'; did you mean"),
        (format_graph(source="a"), "g.yaml:3: the steps form a cycle: a -> a"),
        (format_graph(source="{all: b, splt: x}"), "g.yaml:7: input 'id': unknown key 'splt'"),
        (format_graph(source="{column: corpus.x}"), "g.yaml:7: input 'id': 'otherwise' must be"),
        (format_graph(extra="timeot: 1"), "g.yaml:6: a: unknown key 'timeot'; did you mean"),
        (format_graph(extra="split: test"), "g.yaml:6: a: unknown key 'split'"),
        (format_graph(extra="timeout: 0"), "g.yaml:6: a: 'timeout' must be a number of seconds"),
        (format_graph(extra="batch: true"), "g.yaml:6: a: 'batch' must be an integer"),
        (format_graph(extra="resources: {GPU: -1}"), "g.yaml:6: a: 'resources' must be"),
        (format_graph(output="b"), "g.yaml:8: outputs: unknown step 'b'"),
        (format_graph(output="{step: a, split: []}"), "g.yaml:8: the output: 'split' must be"),
        (format_graph(output="{first: 1}"), "g.yaml:8: the output: 'step' must be"),
        (format_graph() + "serve: {in: {a: sound}}", "g.yaml:9: serve: 'in' must be"),
    ],
)
def test_invalid_graph_is_rejected_with_location(load_parameters, text, message):
    with pytest.raises(avflow.UsageError) as raised:
        load_parameters(text.encode())
    assert message in str(raised.value)


@pytest.mark.parametrize(
    ("graph", "settings", "messages"),
    [
        ("vsep", ["atoms.with.per_phon=1", "noisy.map=mix.whit"], ["'per_phone'?", "'mix.whit'"]),
        ("vsep", ["atoms.tolerate=2", "atoms.timeout=x"], ["--set atoms.tolerate", "'timeout'"]),
        ("vsep", ["sweep=3", "snr=0"], ["'sweep' must be a mapping"]),
        ("vsep", ["atoms.split=test"], ["fits on corpus's test split"]),
        ("vsep", ["table.split=train"], ["it scores the train split"]),
        ("vsep", ["score.in.estimate=vsr.lips"], ["it takes Audio, but 'vsr.lips' gives Lips"]),
        ("vsep", ["serve.in={noisy: audio}"], ["which a new recording lacks"]),
        ("audio_words", ["task.masker.in.others.split=train"], ["it scores the train split"]),
    ],
)
def test_check_reports_every_error_of_overrides(cli, graph, settings, messages):
    result = cli("check", graph, *(f"--set={setting}" for setting in settings))
    assert result.code == 2
    for message in messages:
        assert message in result.err


EXPONENTIAL_ALIASES = "a0: &a0 [x, x, x]\n" + "".join(
    f"a{level + 1}: &a{level + 1} [*a{level}, *a{level}, *a{level}]\n" for level in range(25)
)
MANY_STEPS = "".join(f"  s{index}: {{map: a.b}}\n" for index in range(2001))
MANY_AXES = "".join(f"  x{index}: [1, 2]\n" for index in range(60))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (EXPONENTIAL_ALIASES, "more than 200,000 values"),
        ("a: " + "[" * 5000 + "]" * 5000, "nested more than 32 deep"),
        ("#" * 600_000, "larger than the limit"),
        (HEADER + MANY_STEPS, "at most 2000 steps"),
        (HEADER + "  a: {}\nsweep:\n" + MANY_AXES, "10,000 points"),
    ],
    ids=["aliases", "nesting", "size", "steps", "sweep"],
)
def test_oversized_graph_is_rejected_within_resource_limits(spawn, text, message):
    def limit_resources():
        resource.setrlimit(resource.RLIMIT_AS, (1 << 30, 1 << 30))
        resource.setrlimit(resource.RLIMIT_CPU, (30, 30))

    Path("g.yaml").write_text(text)
    result = spawn("check", "g.yaml", preexec_fn=limit_resources)
    assert result.code == 2
    assert message in result.err


@pytest.mark.parametrize("reference", ["*a", "$a"])
def test_long_string_repeated_many_times_is_rejected(cli, write, reference):
    step = f"{{map: x.y, with: {{k: [{', '.join([reference] * 2000)}]}}}}"
    write("g.yaml", f"avflow: 2\nparams: {{a: &a {'x' * 30_000}}}\nsteps: {{s: {step}}}")
    result = cli("check", "g.yaml")
    assert result.code == 2
    assert "characters" in result.err


JSON_VALUES = st.recursive(
    st.none()
    | st.booleans()
    | st.integers(-(10**20), 10**20)
    | st.floats(allow_nan=False, allow_infinity=False)
    | st.text(st.characters(max_codepoint=0xD7FF)),
    lambda inner: st.lists(inner) | st.dictionaries(st.text("abc_ é", max_size=20), inner),
    max_leaves=20,
)


@given(JSON_VALUES)
def test_parse_yaml_reads_json_unchanged(value):
    assert parse_yaml(json.dumps(value), "x", Path()) == value


VSEP_JSON = json.dumps(yaml.safe_load((BUILT_IN_DIRECTORY / "vsep.yaml").read_text()))
GRAPH_WORDS = st.sampled_from(
    "map fit apply select reduce include switch cases in with all split over by "
    "noisy $snr vsr.lips corpus.audio".split()
)
GRAPH_VALUES = st.recursive(
    st.none() | st.booleans() | st.integers(-2, 2) | GRAPH_WORDS | st.text(max_size=3),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(GRAPH_WORDS, inner, max_size=3),
    max_leaves=4,
)


@given(st.data())
def test_randomly_edited_graph_is_accepted_or_rejected_with_file_name(data):
    parent = graph = json.loads(VSEP_JSON)
    while True:
        keys = list(parent) if isinstance(parent, dict) else range(len(parent))
        key = data.draw(st.sampled_from(keys))
        if not isinstance(parent[key], dict | list) or data.draw(st.integers(0, 4)) == 0:
            break
        parent = parent[key]
    parent[key] = data.draw(GRAPH_VALUES)
    Path("g.yaml").write_text(json.dumps(graph))
    try:
        assert avflow.load("g.yaml").check()
    except avflow.UsageError as error:
        message = str(error)
        assert "g.yaml" in message or "visemes.yaml" in message or message.startswith("g:")


@pytest.mark.parametrize("name", list_built_in_graphs())
def test_built_in_graph_passes_check(name, monkeypatch):
    # As if every extra were installed. test_requirements.py covers those that are not.
    monkeypatch.setattr("avflow.graph.requirements.explain_unmet_requirement", lambda _: None)
    assert avflow.load(name).check()


@pytest.mark.parametrize(
    ("suffix", "edge"), [("dot", '"lips" -> "features"'), ("svg", "<path"), ("mmd", "-->")]
)
def test_draw_writes_edges_and_node_names(cli, suffix, edge):
    assert cli("draw", "visemes", "-o", f"g.{suffix}").code == 0
    text = Path(f"g.{suffix}").read_text("utf-8")
    assert edge in text
    assert "decoder.chain" in text


@pytest.mark.parametrize(
    ("annotation", "default", "expected"),
    [
        (float | None, 2.0, None),
        (Annotated[float, Gt(0)] | None, 2.0, None),
        (Annotated[float | None, Gt(0)], 2.0, None),
        (Literal["a", None], "a", None),
        (float, 2.0, 2.0),
        (tuple[int | None, ...], (1,), (1,)),
    ],
)
def test_null_parameter_is_none_if_type_allows_it_and_else_default(annotation, default, expected):
    _, params = bind_parameters({"x": Argument(annotation, default)}, {"x": None}, pytest.fail)
    assert params == {"x": expected}


def test_serialized_default_outside_its_constraint_is_accepted():
    parameters = {"x": Argument(Annotated[int, Gt(0)], 0)}
    param_data, _ = bind_parameters(parameters, {}, pytest.fail)
    _, params = bind_parameters(parameters, param_data, pytest.fail)
    assert params == {"x": 0}
