"""A command replaces only its own unchanged files, only after success, and never an input."""

import json
import os
import shutil
import signal
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import avflow
from avflow.storage.inputs import InputFiles
from avflow.storage.output_manifest import Command
from avflow.storage.outputs import OutputFile

NOISE_GRAPH = """
avflow: 2
steps: {noisy: {map: mix.white_noise, in: {audio: corpus.audio}, with: {snr_db: 0}}}
outputs: [noisy]
"""


def read_tree(directory):
    return {path: path.is_file() and path.read_bytes() for path in Path(directory).rglob("*")}


@pytest.mark.parametrize("name", ["total.json", "report.html", "run.json"])
def test_user_file_in_output_stops_run_before_any_work(toy, cli, write, name):
    write(f"out/{name}", '{"format": 1, "files": ["notes.txt"]}')
    write("out/notes.txt", "user data")
    before = read_tree("out")
    result = cli(*toy.run, "-j1")
    assert result.code == 2
    assert name in result.err
    assert toy.calls() == {}
    assert read_tree("out") == before
    assert cli(*toy.run, "-j1", "--overwrite").code == 0
    assert toy.result() == toy.total
    assert Path("out/notes.txt").exists()


def test_edited_result_is_neither_replaced_nor_removed(toy, cli, write):
    both_outputs = "--set=outputs=[scaled, total]"
    cli(*toy.run, "-j1", both_outputs)
    write("out/scaled.csv", "my ratings")
    assert cli(*toy.run, "-j1", both_outputs).code == 2
    assert cli(*toy.run, "-j1").code == 0
    assert Path("out/scaled.csv").read_text() == "my ratings"


@pytest.mark.parametrize("other", ["graph", "corpus"])
def test_another_graph_or_corpus_removes_no_earlier_result(toy, cli, other):
    cli(*toy.run, "-j1", "--set=outputs=[scaled]")
    shutil.copy("toy.yaml", "other.yaml")
    shutil.copytree("corpus", "other")
    command = [*toy.run, "--corpus=other"]
    if other == "graph":
        command = ["run", "other.yaml", *toy.run[2:]]
    before = read_tree("out")
    assert cli(*command, "-j1").code == 2
    assert read_tree("out") == before
    assert cli(*command, "-j1", "--overwrite").code == 0
    assert toy.result() == toy.total
    assert Path("out/scaled.csv").read_bytes() == before[Path("out/scaled.csv")]


def test_other_corpus_with_the_same_ids_is_not_treated_as_moved(toy, cli, write):
    cli(*toy.run, "-j1")
    Path("corpus").rename("other")
    write("other/00.num", "1000")
    assert cli(*toy.run, "--corpus=other", "-j1").code == 2
    assert toy.result() == toy.total


def test_dict_graphs_with_other_outputs_do_not_replace_each_other(toy):
    def run_graph(step):
        steps = {step: {"map": "source.read", "in": {"file": "corpus.file"}}}
        flow = avflow.load({"steps": steps, "outputs": [step]}, plugins=toy.plugins, jobs=1)
        flow.run("corpus", out="out").compute()

    run_graph("first")
    run_graph("first")
    with pytest.raises(avflow.UsageError, match=r"run\.json"):
        run_graph("second")
    assert Path("out/first.csv").exists()


@pytest.mark.parametrize(
    ("corrupt_count", "options", "exit_code"), [(1, [], 3), (9, [], 1), (9, ["--overwrite"], 1)]
)
def test_failed_rerun_keeps_earlier_results(toy, cli, write, corrupt_count, options, exit_code):
    command = [*toy.run, "-j1", "--set=outputs=[scaled, total]"]
    cli(*command)
    before = read_tree("out")
    for number in range(corrupt_count):
        write(f"corpus/0{number}.num", "corrupt")
    result = cli(*command, *options)
    assert result.code == exit_code
    assert "out/failed-run/report.html" in result.err
    assert before.items() <= read_tree("out").items()
    assert json.loads(Path("out/failed-run/run.json").read_text())["failures"]
    for number in range(corrupt_count):
        write(f"corpus/0{number}.num", str(number))
    assert cli(*command).code == 0
    assert read_tree("out").keys() == before.keys()


def test_item_that_never_succeeded_does_not_block_a_rerun(toy, cli, write):
    cli(*toy.run, "-j1")
    write("corpus/new.num", "corrupt")
    for factor in (4, 6):
        assert cli(*toy.run, "-j1", f"--set=scaled.with.factor={factor}").code == 3
        assert toy.result() == factor // 2 * toy.total


def test_fit_replaces_only_a_model_of_the_same_graph_and_corpus(cli, write, demo, halving):
    fit = ["fit", "g.yaml", "--plugin=half.py", "--corpus", demo, "-j1", "-o"]
    assert cli(*fit, "half.model").code == 0
    shutil.copy("g.yaml", "other.yaml")
    shutil.copy("half.model", "copy.model")
    before = read_tree(".avflow-outputs"), Path("half.model").read_bytes()
    assert cli("fit", "other.yaml", *fit[2:], "half.model").code == 2
    assert cli(*fit, "copy.model").code == 2
    with pytest.raises(avflow.UsageError, match="--overwrite"):
        avflow.load_model(avflow.GENERAL_MODEL).save("half.model")
    assert (read_tree(".avflow-outputs"), Path("half.model").read_bytes()) == before


def test_file_is_not_replaced_after_a_new_failure():
    def write_items(text, failed_ids, overwrite=False):
        output = OutputFile("x.model", Command("fit"), InputFiles(), overwrite=overwrite)
        with output.write_file(["a", "b"], failed_ids) as path:
            path.write_text(text)

    write_items("first", ["a"])
    write_items("second", ["a"])
    with pytest.raises(avflow.AvflowError, match="'b'"):
        write_items("third", ["a", "b"])
    assert Path("x.model").read_text() == "second"
    write_items("third", ["a", "b"], overwrite=True)
    assert Path("x.model").read_text() == "third"


def test_enhance_keeps_the_output_of_another_input_of_the_same_name(demo, halving):
    for index in (0, 1):
        Path(f"card{index}").mkdir()
        shutil.copy(demo.with_name(f"synthetic0{index}.mkv"), f"card{index}/clip.mkv")
    assert halving("card0", "-o", "out").code == 0
    before = read_tree("out")
    assert halving("card1", "-o", "out").code == 2
    assert read_tree("out") == before


@pytest.mark.parametrize("output", ["data", "link", "local://{}/data"])
@pytest.mark.parametrize("format_name", ["kaldi", "lhotse"])
def test_export_never_replaces_the_tables_that_it_reads(cli, write, demo, format_name, output):
    write("m.csv", f"id,split,audio\na,train,{demo.with_name('synthetic00.mkv')}\n")
    options = ["--format", format_name, "--overwrite", "-o"]
    assert cli("export", "m.csv", *options, "data").code == 0
    Path("link").symlink_to("data")
    before = read_tree("data")
    result = cli("export", "data", *options, output.format(Path.cwd()))
    assert result.code == 2
    assert "this is an input" in result.err
    assert read_tree("data") == before


def test_show_never_replaces_a_manifest_in_a_corpus_directory(toy, cli, write):
    manifest = write("lists/test.csv", "id,file\na,../corpus/01.num\n")
    show = ["show", "toy.yaml", "total", *toy.options, "--corpus=lists", "-j1", "--overwrite"]
    result = cli(*show, "-o", manifest)
    assert result.code == 2
    assert "this is an input" in result.err


def test_result_that_was_archived_behind_a_link_is_not_written_through(toy, cli):
    cli(*toy.run, "-j1")
    Path("out/total.json").rename("archived.json")
    Path("out/total.json").symlink_to("../archived.json")
    command = [*toy.run, "-j1", "--set=scaled.with.factor=4"]
    assert cli(*command).code == 2
    assert cli(*command, "--overwrite").code == 0
    assert toy.result() == 2 * toy.total
    assert int(Path("archived.json").read_text()) == toy.total


def test_outputs_stay_replaceable_after_a_move(toy, cli, tmp_path_factory, monkeypatch):
    options = ["--plugin=source.py", "--plugin=maths.py", "--plugin=sums.py", "--corpus=corpus"]
    command = ["run", "toy.yaml", *options, "-j1", "-o"]
    cli(*command, "out")
    shutil.copytree("out", "archive/out")
    assert cli(*command, "archive/out").code == 0
    monkeypatch.chdir(shutil.copytree(".", tmp_path_factory.mktemp("moved") / "project"))
    assert cli(*command, "out").code == 0


def test_concurrent_commands_in_one_directory_each_keep_their_file():
    def write_output(name):
        output = OutputFile(f"out/{name}", Command("show"), InputFiles(), overwrite=False)
        with output.write_file() as path:
            path.write_bytes(os.urandom(8))

    names = [f"{index}.json" for index in range(8)]
    for _ in range(2):
        with ThreadPoolExecutor(len(names)) as pool:
            list(pool.map(write_output, names))
    assert sorted(path.name for path in Path("out").glob("*.json")) == names


def test_file_that_appears_during_the_work_is_kept(write):
    output = OutputFile("x.json", Command("show"), InputFiles(), overwrite=False)
    with pytest.raises(avflow.UsageError, match=r"x\.json"), output.write_file() as path:
        path.write_text("result")
        write("x.json", "user data")
    assert read_tree(".") == {Path("x.json"): b"user data"}


def test_manifest_cannot_name_a_file_outside_its_directory(toy, cli):
    cli(*toy.run, "-j1")
    shutil.copy("out/total.json", "total.json")
    path = Path("out/.avflow-outputs/run.json")
    manifest = json.loads(path.read_text())
    manifest["digests"]["../total.json"] = manifest["digests"]["total.json"]
    path.write_text(json.dumps(manifest))
    assert cli(*toy.run, "-j1", "--set=scaled.with.factor=4").code == 0
    assert Path("total.json").exists()


@pytest.mark.parametrize("linked", [False, True])
def test_earlier_results_that_are_now_the_corpus_are_inputs(cli, write, demo, linked):
    write("m.csv", f"id,audio\na,{demo.with_name('synthetic00.mkv')}\n")
    command = [
        "run",
        write("g.yaml", NOISE_GRAPH),
        "--corpus=m.csv",
        "-o",
        "out",
        "-j1",
        "--overwrite",
    ]
    assert cli(*command).code == 0
    Path("link.wav").symlink_to("out/noisy/a.wav")
    write("m.csv", f"id,audio\na,{'link.wav' if linked else 'out/noisy/a.wav'}\n")
    before = read_tree("out")
    result = cli(*command)
    assert result.code == 2
    assert "this is an input" in result.err
    assert read_tree("out") == before


def test_unwritable_output_is_rejected_before_any_work(toy, cli):
    assert cli(*toy.run, "-o", "toy.yaml/out").code == 2
    assert toy.calls() == {}


def test_show_and_draw_replace_only_their_own_files(toy, cli, write):
    show = ["show", "toy.yaml", "scaled", "--id=21", "-j1", *toy.options, "-o"]
    draw = ["draw", "toy.yaml", *toy.options[:-1], "-o"]
    for command, name in ((show, "x.json"), (draw, "x.dot")):
        assert [cli(*command, name).code for _ in range(2)] == [0, 0]
        write(name, "user data")
        assert cli(*command, f"new/../{name}").code == 2
        assert Path(name).read_text() == "user data"
        assert cli(*command, name, "--overwrite").code == 0
    assert cli(*show, "corpus/03.num", "--overwrite").code == 2


@pytest.mark.parametrize("ending", ["error", "kill"])
def test_interrupted_save_keeps_earlier_results_and_leaves_no_temporary_file(
    toy, cli, start, write, ending
):
    command = [*toy.run, "-j1", "--set=outputs=[scaled]"]
    cli(*command)
    before = read_tree("out")
    stop = f"os.killpg(0, {signal.SIGKILL:d})" if ending == "kill" else "raise OSError(28, 'full')"
    write("interrupt.py", f"import avflow, os\n@avflow.hookimpl\ndef avflow_report_parts(): {stop}")
    process = start(
        *command, "--set=scaled.with.factor=3", "--plugin=interrupt.py", start_new_session=True
    )
    assert process.wait(120) != 0
    deadline = time.monotonic() + 60
    while read_tree("out") != before:
        assert time.monotonic() < deadline
        time.sleep(0.02)


def test_gc_deletes_only_cache_files(toy, cli, write):
    write("scratch/runs/baseline.run", "user data")
    write(f"scratch/checkpoints/{'0' * 32}/best.pt", "user data")
    before = read_tree("scratch")
    assert cli("gc", "--cache=scratch").code == 2
    cli(*toy.run, "-j1", "--cache=scratch")
    assert cli("gc", "--all", "--cache=scratch").code == 0
    assert before.items() <= read_tree("scratch").items()


def test_glob_is_expanded_and_unencodable_file_name_is_escaped(spawn, write):
    write("访谈.mp4", "")
    result = spawn("enhance", "*.mp4", "-o", "out", env=os.environ | {"PYTHONIOENCODING": "cp1252"})
    assert result.code == 1
    assert "\\u8bbf\\u8c08.mp4: the file is empty" in result.err
