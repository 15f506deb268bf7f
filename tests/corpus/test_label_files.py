"""Reading of time labels in each supported format."""

from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

import avflow
from avflow import Labels, UsageError
from avflow.corpus.label_files import read_labels
from avflow.corpus.load import load_corpus
from avflow.export.label_text import as_ctm, as_textgrid, as_vtt
from avflow.support.text import record_text_reads

SEGMENTS = [("sil", 0, 0.5), ("café", 0.5, 1.0), ("sil", 1.0, 1.25), ("two", 1.25, 2.0)]
LONG_TEXTGRID = """File type = "ooTextFile"
Object class = "TextGrid"

xmin = 0
xmax = 2
tiers? <exists>
size = 1
item []:
    item [1]:
        class = "IntervalTier"
        name = "words"
        xmin = 0
        xmax = 2
        intervals: size = 4
"""
SHORT_TEXTGRID = 'File type = "ooTextFile"\nObject class = "TextGrid"\n\n0\n2\n<exists>\n2\n'
SHORT_TEXTGRID += '"IntervalTier"\n"phones"\n0\n2\n1\n0\n2\n"x"\n'
SHORT_TEXTGRID += '"IntervalTier"\n"Words"\n0\n2\n4\n'
for number, (label, start, end) in enumerate(SEGMENTS, 1):
    text = label.replace("sil", "")
    LONG_TEXTGRID += (
        f"        intervals [{number}]:\n"
        f"            xmin = {start}\n"
        f"            xmax = {end}\n"
        f'            text = "{text}"\n'
    )
    SHORT_TEXTGRID += f'{start}\n{end}\n"{text}"\n'
FILE_CONTENTS = {
    "a.align": "0 12500 sil\n12500 25000 café\n\n25000 31250 sil\n31250\t50000\ttwo",
    "a.lab": "5000000 10000000 café -12.5\n12500000 20000000 two\n.\n",
    "a.ctm": ";; comment\nb 1 0 9 other\na 1 0.5 0.5 café 0.9\na 1 1.25 0.75 two\n",
    "long.TextGrid": LONG_TEXTGRID,
    "short.textgrid": SHORT_TEXTGRID,
}


@pytest.mark.parametrize("name", FILE_CONTENTS)
@pytest.mark.parametrize(
    ("encoding", "newline"), [("utf-8", "\n"), ("utf-8-sig", "\r\n"), ("utf-16", "\r\n")]
)
def test_every_format_gives_the_same_labels(name, encoding, newline):
    Path(name).write_bytes(FILE_CONTENTS[name].replace("\n", newline).encode(encoding))
    assert read_labels(name, names=["a"]) == Labels(SEGMENTS)


@pytest.mark.parametrize(
    ("name", "text", "expected_message"),
    [
        ("a.lab", "0.0 0.5 one", "a.lab:1: expected START END LABEL, in whole steps"),
        ("a.align", "0 100 a\n\n100 x b", "a.align:3: expected"),
        ("a.align", "", "contains no labels"),
        ("a.ctm", "x 1 0 1 a\ny 1 0 1 b", "several utterances"),
        ("a.ctm", "x 1 0 nan a", "a.ctm:1: "),
        ("a.TextGrid", "hello", "not a TextGrid"),
    ],
)
def test_invalid_label_file_is_rejected(name, text, expected_message):
    Path(name).write_text(text)
    with pytest.raises(UsageError, match=expected_message):
        read_labels(name, names=["a"])


@given(st.lists(st.tuples(st.text('abé"<&', min_size=1), st.integers(1, 99)), min_size=1))
def test_written_labels_round_trip(labels_and_lengths):
    segments = []
    start = 0.0
    for label, eighth_count in labels_and_lengths:
        end = start + eighth_count / 8
        segments.append((label, start, end))
        start = end
    for name, writer in (("x.ctm", as_ctm), ("x.TextGrid", as_textgrid)):
        Path(name).write_text(writer(Labels(segments), "two words"), "utf-8")
        assert read_labels(name) == Labels(segments)


def test_slightly_negative_start_is_clamped_to_zero(write):
    assert list(read_labels(write("a.align", "-9 12500 bin"))) == [("bin", 0, 0.5)]


def test_webvtt_escapes_markup():
    text = as_vtt(Labels([("sil", 0, 59.9996), ("<b>&", 59.9996, 3661.5)]), "x")
    assert text == "WEBVTT\n\n00:01:00.000 --> 01:01:01.500\n&lt;b&gt;&amp;\n"


@given(
    st.sampled_from(sorted(FILE_CONTENTS)),
    st.integers(0, 700),
    st.integers(0, 9),
    st.text('0.9-e "\n=x', max_size=4),
)
def test_corrupt_file_is_ordered_or_rejected_with_its_name(name, offset, deleted_count, insertion):
    text = FILE_CONTENTS[name]
    offset %= len(text)
    Path(name).write_text(text[:offset] + insertion + text[offset + deleted_count :], "utf-8")
    try:
        assert all(0 <= start <= end for _, start, end in read_labels(name, names=["a"]))
    except UsageError as error:
        assert name in str(error)


def test_textgrid_may_have_exponents_and_start_before_zero(write):
    text = LONG_TEXTGRID.replace("xmin = 0\n", "xmin = -0.5\n").replace("= 0.5\n", "= 6.25e-05\n")
    assert read_labels(write("a.TextGrid", text)).segments[:2] == (
        ("sil", 0, 6.25e-05),
        ("café", 6.25e-05, 1),
    )


@pytest.mark.parametrize("channel_names", ["AB", "12", "01"])
def test_ctm_channels_are_merged_or_selected(write, channel_names):
    path = write(
        "a.ctm", "x {0} 0 1 one\nx {0} 2 1 three\nx {1} 0.5 1 two\n".format(*channel_names)
    )
    assert read_labels(path).spoken == ["one", "two", "three"]
    assert read_labels(path, channel=0).spoken == ["one", "three"]
    assert read_labels(path, channel=1).spoken == ["two"]


def test_lab_file_without_times_is_a_transcript(write):
    write("data/a.wav", "")
    assert read_labels(write("data/a.lab", "3 blind mice\n")).spoken == ["3", "blind", "mice"]
    assert load_corpus("data").columns["text"] == ["3 blind mice"]


@pytest.mark.parametrize(
    ("end", "expected_message"), [(6500, "another unit"), (650000, "ends at 26 s")]
)
def test_duration_mismatch_is_reported_by_check_and_fails_one_item(
    cli, write, demo, end, expected_message
):
    clips = [demo.with_name(f"synthetic0{index}.mkv") for index in range(2)]
    write("bad.align", f"0 {end} bin")
    rows = [f"a,{clips[0]},{clips[0].with_suffix('.align')}", f"b,{clips[1]},bad.align"]
    write("m.csv", "\n".join(["id,video,alignment", *rows]))
    steps = "steps: {s: {map: words.transcript, in: {words: corpus.alignment}}}"
    options = [write("g.yaml", f"avflow: 1\n{steps}\noutputs: [s]"), "--corpus=m.csv"]
    check_result = cli("check", *options)
    assert check_result.code == 2
    assert expected_message in check_result.err
    run_result = cli("run", *options, "-o", "out", "-j1")
    assert run_result.code == 3
    assert expected_message in run_result.err


def write_labelled_manifest(write, demo, alignment_names):
    """Two training and two test recordings, each in a row for each of `alignment_names`."""
    rows = [
        f"{index}-{number},{split},{demo.with_name(f'synthetic0{index}.mkv')},{name}"
        for index, split in enumerate(["train", "train", "test", "test"])
        for number, name in enumerate(alignment_names)
    ]
    write("good.align", "0 50000 bin")
    return write("m.csv", "\n".join(["id,split,video,alignment", *rows]))


def test_check_opens_each_recording_only_for_its_cached_fingerprint(write, demo, monkeypatch):
    manifest = write_labelled_manifest(write, demo, ["good.align"] * 3)
    flow = avflow.load("audio_words", jobs=1)
    flow.check(manifest)
    monkeypatch.setattr("avflow.media.timeline.read_timeline", None)
    write("good.align", "0 650000 bin")
    with pytest.raises(UsageError, match="ends at 26 s"):
        flow.check(manifest)


def test_workers_find_the_same_label_errors_as_the_driver(write, demo, monkeypatch):
    write("long.align", "0 650000 bin")
    write("invalid.align", "0 bin")
    manifest = write_labelled_manifest(write, demo, ["long.align", "good.align", "invalid.align"])
    graph = {"avflow": 2, "outputs": ["text"]}
    graph["steps"] = {"text": {"map": "words.transcript", "in": {"words": "corpus.alignment"}}}
    monkeypatch.setattr("avflow.execution.worker_pool.MAX_DRIVER_BYTES", 0)
    messages = []
    for job_count in (1, 2):
        with pytest.raises(UsageError, match=r"(?s)invalid\.align:1.*ends at 26 s") as error:
            avflow.load(graph, jobs=job_count).check(manifest)
        messages.append(str(error.value))
    assert messages[0] == messages[1]


def test_ctm_of_many_utterances_is_parsed_once_until_it_changes(write, monkeypatch):
    monkeypatch.setattr("avflow.corpus.label_files.is_settled", lambda *_: True)
    path = write("all.ctm", "a 1 0 1 one\nb 1 0 1 two")
    with record_text_reads() as read_paths:
        assert [read_labels(path, names=[name]).spoken for name in "ab"] == [["one"], ["two"]]
    assert read_paths == [path]
    write("all.ctm", "a 1 0 1 three\nb 1 0 1 two")
    assert read_labels(path, names=["a"]).spoken == ["three"]
