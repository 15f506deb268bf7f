"""Every built-in graph and command: wall time and peak memory."""

import sys
from pathlib import Path

from .harness import AVFLOW, Harness, Rows
from .videos import build_one_speaker_video

COLUMNS = ("Work", "First run", "Second run", "Second run, through Python")
GRID_GRAPHS = """visemes vsep audio_words av_fragments blanked_control fragments lipreading
multistream score_enhancer twin_hmm ablate_visemes ablate_window compare_enhancers
compare_recognizers""".split()
FOOTAGE_GRAPHS = "score_footage score_scenes score_people prepare".split()


def build_python_command(code: str) -> tuple[str, ...]:
    return sys.executable, "-c", f"import avflow; {code}"


def time_graphs(harness: Harness, names: list[str], corpus: Path, cache: Path) -> Rows:
    """On one core, with a shared cache: a graph reuses the results of earlier graphs."""
    for name in names:
        options = ["--corpus", corpus, "--cache", cache, "-j1", "-o", f"results/{name}"]
        if name in FOOTAGE_GRAPHS[:3]:
            corpora = "noise talkers music rooms".split()[: 4 if name == "score_footage" else 1]
            options += [f"--set={kind}={harness.data_directory / kind}" for kind in corpora]
        command = (*AVFLOW, "run", name, *options)
        script = f"dict(avflow.run({name!r}, {str(corpus)!r}, cache={str(cache)!r}).compute())"
        results = [str(harness.run(*command)) for _ in range(2)]
        yield (
            f"`run {name}`",
            *results,
            str(harness.run(*build_python_command(script))) if name in GRID_GRAPHS else "",
        )


def measure_grid_graphs(harness: Harness) -> Rows:
    return time_graphs(
        harness, GRID_GRAPHS, harness.grid_manifest, harness.reset_directory("graphs")
    )


def measure_footage_graphs(harness: Harness) -> Rows:
    manifest = harness.data_directory / "footage" / "manifest.csv"
    return time_graphs(harness, FOOTAGE_GRAPHS, manifest, harness.reset_directory("footage"))


def measure_models(harness: Harness) -> Rows:
    clip, batch = (
        build_one_speaker_video(harness, 3),
        [row["video"] for row in harness.get_grid_rows("test")],
    )
    for graph, command_name in (
        ("", "enhance"),
        ("vsep", "enhance"),
        ("twin_hmm", "enhance"),
        ("visemes", "recognize"),
        ("lipreading", "recognize"),
        ("audio_words", "recognize"),
        ("multistream", "recognize"),
        ("fragments", "recognize"),
        ("av_fragments", "recognize"),
    ):
        model = f"{graph}.model" if graph else None
        if graph:
            harness.run(
                *AVFLOW,
                "fit",
                graph,
                "--corpus",
                harness.grid_manifest,
                "--cache",
                "graphs",
                "-o",
                model,
                "--overwrite",
            )
        for size, files in (("one clip", [clip]), ("100 clips", batch)):
            options, outputs = [], []
            if model:
                options.append(f"--model={model}")
            if command_name == "enhance":
                outputs.append(str(harness.reset_directory("cleaned")))
                options += ["-o", *outputs]
            command = (*AVFLOW, command_name, *files, *options)
            cells = [str(harness.run(*command)), "", ""]
            if len(files) == 1:
                call = f"avflow.{command_name}([{str(clip)!r}], *{outputs}, model={model!r})"
                cells[1] = str(harness.run(*command))
                cells[2] = str(harness.run(*build_python_command(call)))
            yield f"`{command_name}`, {graph or 'general'} model, {size}", *cells


def measure_speaker_commands(harness: Harness) -> Rows:
    for command_name, output in (("separate", "people"), ("transcribe", "said.srt")):
        for seconds in (3, 120):
            video = build_one_speaker_video(harness, seconds)
            script = build_python_command(
                f"avflow.{command_name}({str(video)!r}, {output!r}, overwrite=True)"
            )
            command = (*AVFLOW, command_name, video, "-o", output, "--overwrite")
            runs = (command, command, script) if seconds == 3 else (command,)
            results = [str(harness.run(*run)) for run in runs]
            yield f"`{command_name}`, {seconds} s", *[*results, "", ""][:3]


def measure_tools(harness: Harness) -> Rows:
    grid_arguments = ("vsep", "--corpus", harness.grid_manifest, "--cache", "graphs")
    for arguments in (
        ("demo", "-o", harness.reset_directory("demo")),
        ("nodes",),
        ("schema",),
        ("draw", "vsep"),
        ("check", *grid_arguments),
        ("plan", *grid_arguments),
        ("why", *grid_arguments),
        ("show", *grid_arguments[:1], "table", *grid_arguments[1:]),
        ("compare", "results/vsep", "results/vsep"),
        ("export", "results/prepare", "--format=lhotse", "-o", harness.reset_directory("exported")),
        ("gc", "--cache", "graphs"),
    ):
        yield f"`{arguments[0]}`", *(str(harness.run(*AVFLOW, *arguments)) for _ in range(2)), ""


def measure_compilation(harness: Harness) -> Rows:
    """Numba compiles each function once for an installation."""
    for graph in ("visemes", "av_fragments"):
        directory = harness.reset_directory("numba")
        command = (
            "env",
            f"NUMBA_CACHE_DIR={directory}",
            *AVFLOW,
            "recognize",
            build_one_speaker_video(harness, 3),
        )
        yield (
            f"Numba's first run, {graph}",
            *(str(harness.run(*command, f"--model={graph}.model")) for _ in range(2)),
            "",
        )


MEASUREMENTS = (
    measure_grid_graphs,
    measure_footage_graphs,
    measure_models,
    measure_speaker_commands,
    measure_tools,
    measure_compilation,
)
