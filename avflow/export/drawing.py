"""Draw a graph's steps as SVG, Graphviz or Mermaid."""

import json
from collections.abc import Sequence
from html import escape

import networkx as nx

from ..graph.instances import Instance

# In pixels.
BOX_WIDTH, BOX_HEIGHT = 170, 44
HORIZONTAL_GAP, VERTICAL_GAP = 22, 34
MARGIN = 2
MAX_CAPTION_LENGTH = 28
LINE_COLOR = "#8a94a0"
FILL_COLORS = {"column": "#f1f3f5", "map": "#dbeafe", "fit": "#fde7c7", "reduce": "#d9f2df"}

# The x of a box's center and the y of its top edge.
type BoxPosition = tuple[float, float]


def build_step_graph(instances: Sequence[Instance]) -> nx.DiGraph:
    """Return one vertex for each step and each column, with the points of the sweep merged.

    A vertex has `kind`, a key of `FILL_COLORS`, and `node_names`, the nodes that its step calls.
    """
    graph = nx.DiGraph()
    for instance in instances:
        graph.add_node(instance.step, kind=instance.step_type)
        node_names = graph.nodes[instance.step].setdefault("node_names", [])
        if instance.node.name not in node_names:
            node_names.append(instance.node.name)
        for edge in instance.edges.values():
            source = edge.source
            source_name = source.step if isinstance(source, Instance) else source.label
            if source_name not in graph:
                graph.add_node(source_name, kind="column", node_names=[])
            if source_name != instance.step:
                graph.add_edge(source_name, instance.step)
    return graph


def _get_caption(graph: nx.DiGraph, name: str) -> str:
    return ", ".join(graph.nodes[name]["node_names"])


def as_dot(graph: nx.DiGraph) -> str:
    """Return Graphviz source for a graph from `build_step_graph`."""
    lines = ["digraph {", "  node [shape=box, style=filled];"]
    for name, kind in graph.nodes(data="kind"):
        label = json.dumps(f"{name}\n{_get_caption(graph, name)}".strip(), ensure_ascii=False)
        lines.append(f'  {json.dumps(name)} [label={label}, fillcolor="{FILL_COLORS[kind]}"];')
    for source, dependent in graph.edges:
        lines.append(f"  {json.dumps(source)} -> {json.dumps(dependent)};")
    return "\n".join([*lines, "}"])


def as_mermaid(graph: nx.DiGraph) -> str:
    """Return Mermaid source for a graph from `build_step_graph`."""
    vertex_ids = {name: f"n{index}" for index, name in enumerate(graph)}
    lines = ["flowchart TD"]
    for name, vertex_id in vertex_ids.items():
        lines.append(f'  {vertex_id}["{escape(name)}<br>{escape(_get_caption(graph, name))}"]')
    for source, dependent in graph.edges:
        lines.append(f"  {vertex_ids[source]} --> {vertex_ids[dependent]}")
    return "\n".join(lines)


def as_svg(graph: nx.DiGraph) -> str:
    """Return an SVG image of a graph from `build_step_graph`, with its outputs at the bottom."""
    layers = list(nx.topological_generations(graph.reverse()))
    column_count = max(map(len, layers), default=1)
    positions = _compute_positions(graph, layers, column_count)
    elements = [_draw_edge(positions[source], positions[target]) for source, target in graph.edges]
    elements += [_draw_box(graph, name, position) for name, position in positions.items()]
    width = column_count * (BOX_WIDTH + HORIZONTAL_GAP)
    height = len(layers) * (BOX_HEIGHT + VERTICAL_GAP) - VERTICAL_GAP + 2 * MARGIN
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" viewBox="0 0 {width} {height}" '
        f'font-family="sans-serif" font-size="13" text-anchor="middle">{"".join(elements)}</svg>'
    )


def _compute_positions(
    graph: nx.DiGraph, layers: list[list[str]], column_count: int
) -> dict[str, BoxPosition]:
    """Center each layer, bottom one first, and sort it by the mean x of each step's dependents."""
    positions: dict[str, BoxPosition] = {}

    def compute_mean_dependent_x(name: str) -> float:
        dependents = graph[name]
        return sum(positions[dependent][0] for dependent in dependents) / max(1, len(dependents))

    for layer_index, layer in enumerate(layers):
        y = (len(layers) - 1 - layer_index) * (BOX_HEIGHT + VERTICAL_GAP) + MARGIN
        first_column = (column_count - len(layer) + 1) / 2
        for index, name in enumerate(sorted(layer, key=compute_mean_dependent_x)):
            positions[name] = (first_column + index) * (BOX_WIDTH + HORIZONTAL_GAP), y
    return positions


def _draw_edge(source: BoxPosition, target: BoxPosition) -> str:
    x1, y1 = source[0], source[1] + BOX_HEIGHT
    x2, y2 = target
    curve = f"M{x1} {y1}C{x1} {y1 + VERTICAL_GAP} {x2} {y2 - VERTICAL_GAP} {x2} {y2}"
    return f'<path d="{curve}" fill="none" stroke="{LINE_COLOR}"/>'


def _draw_box(graph: nx.DiGraph, name: str, position: BoxPosition) -> str:
    x, y = position
    caption = short_caption = _get_caption(graph, name)
    if len(caption) > MAX_CAPTION_LENGTH:
        short_caption = caption[: MAX_CAPTION_LENGTH - 1] + "…"
    name_y = y + (18 if caption else 27)
    fill_color = FILL_COLORS[graph.nodes[name]["kind"]]
    return (
        f"<g><title>{escape(caption)}</title>"
        f'<rect x="{x - BOX_WIDTH / 2}" y="{y}" width="{BOX_WIDTH}" height="{BOX_HEIGHT}"'
        f' rx="6" fill="{fill_color}" stroke="{LINE_COLOR}"/>'
        f'<text x="{x}" y="{name_y}" font-weight="600">{escape(name)}</text>'
        f'<text x="{x}" y="{y + 35}" font-size="11">{escape(short_caption)}</text></g>'
    )
