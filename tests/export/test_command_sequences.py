"""No seeded random sequence of commands and edits loses a file, on disk or in a store."""

import random
from dataclasses import dataclass
from pathlib import Path

import fsspec
import numpy as np
import pytest
from scipy.io import wavfile

PLUGIN = """
from dataclasses import dataclass
from avflow import Audio, Many, node

@node
def scale(audio: Audio, id: str, *, gain: float = 1, failing: tuple[str, ...] = ()) -> Audio:
    if id in failing:
        raise ValueError("this item fails")
    return Audio(audio.samples * gain, audio.rate)

@node
def count(values: Many[Audio]) -> int:
    return len(values)

@node
@dataclass
class shift:
    offset: float

    @classmethod
    def fit(cls, audio: Many[Audio]) -> "shift":
        return cls(float(audio[0].samples.max()))

    def __call__(self, audio: Audio) -> Audio:
        return audio
"""
GRAPH = """
avflow: 2
steps:
  scaled: {map: lab.scale, in: {audio: corpus.audio, id: corpus.id}}
  count: {reduce: lab.count, in: {values: scaled}, tolerate: 0.5}
  shifted: {map: lab.shift, in: {audio: scaled}}
outputs: [scaled]
serve: {in: {corpus.audio: audio, corpus.id: corpus.id}, enhance: shifted}
"""
ITEM_IDS = ("a", "b", "c")
USER_FILES = ("x.model", "count.json", "scaled/a.wav", "train/text", "run.json", "notes.txt")
COMMAND_COUNT = 30


@dataclass
class Invocation:
    arguments: list[str]
    output_key: str
    """Commands with the same key write the same output."""
    identity: tuple[str, ...]
    expected_names: set[str]
    failed_ids: tuple[str, ...] = ()


def choose_invocation(rng, url):
    corpus = rng.choices(["m1.csv", "m2.csv"], [4, 1])[0]
    kind = rng.choices(["run", "fit", "show", "export"], [5, 1, 1, 1])[0]
    if kind == "export":
        split = rng.choice(["train", "dev"])
        Path(f"export_{corpus}").write_text(f"id,split,audio,text\na,{split},a.wav,{corpus}\n")
        tables = ("wav.scp", "reco2dur", "utt2dur", "text", "utt2spk", "spk2utt")
        arguments = ["export", f"export_{corpus}", "--format=kaldi", "-o", url]
        return Invocation(arguments, kind, (corpus,), {f"{split}/{table}" for table in tables})
    graph = rng.choices(["g1.yaml", "g2.yaml"], [4, 1])[0]
    arguments = [kind, graph, f"--corpus={corpus}", "--plugin=lab.py", "-j1"]
    arguments.append(f"--set=scaled.with.gain={rng.choice([1, 2])}")
    if kind == "fit":
        return Invocation([*arguments, "-o", f"{url}/x.model"], kind, (graph, corpus), {"x.model"})
    if kind == "show":
        arguments += ["count", "-o", f"{url}/count.json"]
        return Invocation(arguments, kind, (graph, corpus), {"count.json"})
    failed_ids = rng.choices([(), ("a",), ITEM_IDS], [4, 2, 1])[0]
    outputs = rng.choice([["scaled"], ["count"], ["scaled", "count"]])
    arguments += [f"--set=scaled.with.failing={list(failed_ids)}", f"--set=outputs={outputs}"]
    names = {"run.json", "report.html"}
    if "scaled" in outputs:
        names |= {f"scaled/{item}.wav" for item in ITEM_IDS if item not in failed_ids}
    if "count" in outputs and failed_ids != ITEM_IDS:
        names.add("count.json")
    return Invocation([*arguments, "-o", url], kind, (graph, corpus), names, failed_ids)


def read_files(filesystem, root):
    """Return the content by name, without manifests and the reports of failed runs."""
    names = (path.removeprefix(f"{root}/") for path in filesystem.find(root))
    visible = (name for name in names if not name.startswith((".avflow-outputs/", "failed-run/")))
    return {name: filesystem.cat_file(f"{root}/{name}") for name in visible}


def edit_random_file(rng, filesystem, root):
    existing = sorted(read_files(filesystem, root))
    results = [name for name in existing if name not in ("run.json", "report.html")]
    name = rng.choice(results if results and rng.random() < 0.7 else USER_FILES)
    if name in existing and rng.random() < 0.3:
        filesystem.rm_file(f"{root}/{name}")
    else:
        filesystem.makedirs(f"{root}/{name}".rpartition("/")[0], exist_ok=True)
        filesystem.pipe_file(f"{root}/{name}", rng.randbytes(8))


@pytest.mark.parametrize("scheme", ["file", "memory"])
@pytest.mark.parametrize("seed", range(4))
def test_random_commands_change_only_their_own_files(cli, write, tmp_path, scheme, seed):
    for index, item in enumerate(ITEM_IDS):
        wavfile.write(f"{item}.wav", 16000, np.full(1600, 100 + index, np.int16))
    for index in (1, 2):
        write(f"g{index}.yaml", GRAPH)
        write(f"m{index}.csv", "id,split,audio\n" + "".join(f"{i},train,{i}.wav\n" for i in "abc"))
    write("lab.py", PLUGIN)
    rng, url = random.Random(seed), f"{scheme}://{tmp_path.as_posix()}/out"
    filesystem, root = fsspec.url_to_fs(url)
    # By output key: the identity that last wrote it, its files, and its failed items.
    history, exit_codes = {}, set()

    for _ in range(COMMAND_COUNT):
        if rng.random() < 0.4:
            edit_random_file(rng, filesystem, root)
        call = choose_invocation(rng, url)
        overwrite = rng.random() < 0.4
        identity, earlier, earlier_failed_ids = history.get(call.output_key, (None, {}, ()))
        before = read_files(filesystem, root)
        owned_names = set()
        if identity == call.identity:
            owned_names = {name for name in before if before[name] == earlier.get(name)}

        result = cli(*call.arguments, *["--overwrite"] * overwrite)

        after, context = read_files(filesystem, root), (call, overwrite, result.err)
        changed = {name for name in before if after.get(name) != before[name]}
        exit_codes.add(result.code)
        assert changed <= owned_names | (call.expected_names if overwrite else set()), context
        assert before.keys() - after.keys() <= owned_names, context
        if result.code == 2:
            assert after == before, context
            assert not overwrite, context
            assert "--overwrite" in result.err, context
            assert before.keys() - owned_names or "failed-run" in result.err, context
            continue
        assert result.code == {(): 0, ("a",): 3, ITEM_IDS: 1}[call.failed_ids], context
        has_new_failures = set(call.failed_ids) - set(earlier_failed_ids)
        has_results = owned_names - {"run.json", "report.html"}
        if has_results and (result.code == 1 or (has_new_failures and not overwrite)):
            assert after == before, context
            assert "failed-run/report.html" in result.err, context
        if "failed-run/report.html" in result.err:
            assert result.code, context
            assert after == before, context
            continue
        assert after.keys() == (before.keys() - owned_names) | call.expected_names, context
        others = set() if overwrite else before.keys() - owned_names
        written = {name: after[name] for name in call.expected_names - others}
        history[call.output_key] = (call.identity, written, call.failed_ids)
    assert {0, 2} <= exit_codes
