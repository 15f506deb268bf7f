"""Draw the README's figure: the graph of `enhance`, and spectrograms of its input and output.

    python docs/draw_overview.py VIDEO

VIDEO has clean speech, to which synthetic noise is added. The committed figure shows the GRID
corpus's clip s4/lwbsza.mpg.
"""

import io
import sys
from pathlib import Path

import networkx as nx
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from PIL import Image

import avflow
from avflow.export.drawing import FILL_COLORS, LINE_COLOR, build_step_graph
from avflow_plugins import mix

OUTPUT_PATH = Path(__file__).with_name("overview.png")
SNR_DB = 5
DYNAMIC_RANGE_DB = 70
PALETTE_SIZE = 96


def build_enhancement_graph() -> nx.DiGraph:
    """Return the steps that the general model applies to a recording, without its training."""
    graph = build_step_graph(avflow.load("general_enhancer").check())
    graph.remove_nodes_from([step for step, kind in graph.nodes(data="kind") if kind == "fit"])
    steps = {"clean.enhanced", *nx.ancestors(graph, "clean.enhanced")} - {"corpus.face"}
    return graph.subgraph([step for step in graph if step in steps])


def draw_graph(axes: Axes, graph: nx.DiGraph) -> None:
    """Draw the steps from left to right, with those that depend only on the video on top."""
    audio_steps = {"corpus.audio", *nx.descendants(graph, "corpus.audio")}
    boxes = {}
    for x, steps in enumerate(nx.topological_generations(graph)):
        for step in steps:
            if step.startswith("corpus."):
                label, kind = step.removeprefix("corpus."), "column"
            else:
                label, kind = ", ".join(graph.nodes[step]["node_names"]), "map"
            boxes[step] = axes.text(
                x,
                0 if step in audio_steps else 1,
                label,
                ha="center",
                va="center",
                size=9,
                bbox={"boxstyle": "round,pad=0.5", "ec": LINE_COLOR, "fc": FILL_COLORS[kind]},
            )
    for source, target in graph.edges:
        start, end = boxes[source].get_position(), boxes[target].get_position()
        skips_steps = start[1] == end[1] and end[0] - start[0] > 1
        curvature = 0.13 + 0.4 / (end[0] - start[0]) ** 2 if skips_steps else 0
        arrow = {
            "arrowstyle": "-|>",
            "color": LINE_COLOR,
            "connectionstyle": f"arc3,rad={curvature}",
            "patchA": boxes[source].get_bbox_patch(),
            "patchB": boxes[target].get_bbox_patch(),
        }
        axes.annotate("", end, start, arrowprops=arrow)
    axes.set(xlim=(-0.4, x + 0.4), ylim=(-1.3, 1.3))
    axes.set_axis_off()


def compute_decibels(audio: avflow.Audio) -> avflow.Array:
    """Return the spectrogram (frequency, time) in dB."""
    return 20 * np.log10(np.abs(avflow.Stft(512, 128).forward(audio.samples)).T + 1e-9)


def main(video_path: str) -> None:
    clean = avflow.open_audio(video_path)
    noisy = mix.white_noise(clean, snr_db=SNR_DB, rng=np.random.default_rng(0))
    model = avflow.load_model(avflow.GENERAL_MODEL)
    enhanced = model.apply("enhance", noisy, avflow.open_video(video_path))
    panels = {"Clean": clean, f"Input: white noise at {SNR_DB} dB SNR": noisy, "Output": enhanced}

    figure = Figure(figsize=(10, 4.2), dpi=100, layout="constrained")
    top, bottom = figure.subfigures(2, height_ratios=(4, 5))
    draw_graph(top.subplots(), build_enhancement_graph())
    peak_db = compute_decibels(clean).max()
    spectrogram_axes = bottom.subplots(1, len(panels), sharey=True)
    for axes, (title, audio) in zip(spectrogram_axes, panels.items(), strict=True):
        axes.imshow(
            compute_decibels(audio),
            "magma",
            vmin=peak_db - DYNAMIC_RANGE_DB,
            vmax=peak_db,
            extent=(0, audio.duration, 0, audio.rate / 2000),
            aspect="auto",
            origin="lower",
        )
        axes.set(title=title, xlabel="Seconds")
    spectrogram_axes[0].set_ylabel("kHz")

    png = io.BytesIO()
    figure.savefig(png, format="png")
    palette_image = Image.open(png).quantize(PALETTE_SIZE, Image.Quantize.FASTOCTREE)
    palette_image.save(OUTPUT_PATH, optimize=True)


if __name__ == "__main__":
    main(sys.argv[1])
