"""Manifests in CSV and JSON Lines."""

import csv
import io
import json
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from avflow import UsageError, read_text
from avflow.corpus.load import load_corpus

HEADER = ["id", "speaker", "split", "text"]
ROWS = [["007", "Zoë", "train", "one, two; three"], ["1e3", "José", "test", 'a "quote"']]
FIELDS = st.text(
    st.characters(exclude_categories=["Cs", "Cc", "Zl", "Zp"], exclude_characters="\ufeff")
).map(str.strip)


def format_csv(rows, delimiter=",", newline="\n"):
    buffer = io.StringIO()
    csv.writer(buffer, delimiter=delimiter, lineterminator=newline).writerows(rows)
    return buffer.getvalue()


def load_manifest_text(text, *, encoding="utf-8", file_name="m.csv"):
    """Write `text` as a manifest, and return the `HEADER` fields of each loaded row."""
    Path(file_name).write_bytes(text.encode(encoding))
    corpus = load_corpus(file_name)
    columns = [corpus.columns[name] for name in HEADER]
    return [list(row) for row in zip(*columns, strict=True)]


@pytest.mark.parametrize("delimiter", list(",;\t|"))
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_csv_is_read_with_any_delimiter_and_unicode_encoding(delimiter, encoding):
    text = format_csv([HEADER, *ROWS], delimiter, "\r\n")
    assert load_manifest_text(text, encoding=encoding) == ROWS


@pytest.mark.parametrize(
    "rows",
    [
        [[" ID ", "Speaker", "SPLIT", "Text"], *ROWS],
        [["My corpus, 2024", "", "", ""], [], HEADER, *ROWS],
        [HEADER, ROWS[0], ["", "", "", ""], [], ROWS[1], []],
        [[*HEADER, "", ""], *([*row, "", ""] for row in ROWS)],
        [HEADER, ["007", "Zoë", "Training", ROWS[0][3]], ["1e3 ", "José", " TEST", ROWS[1][3]]],
        [["sep=,"], HEADER, *ROWS],
    ],
    ids=["header case", "title", "empty rows", "empty columns", "split spelling", "sep line"],
)
def test_csv_from_spreadsheet_is_normalized(rows):
    assert load_manifest_text(format_csv(rows)) == ROWS


def test_json_lines_keep_spelling_of_numbers():
    lines = [json.dumps(dict(zip(HEADER, row, strict=True))) for row in ROWS]
    text = "\r\n\r\n".join(lines).replace('"1e3"', "1e3")
    assert load_manifest_text(text, encoding="utf-8-sig", file_name="m.jsonl") == ROWS


@given(
    st.dictionaries(FIELDS.filter(bool), st.tuples(FIELDS, FIELDS), min_size=1),
    st.sampled_from(",;\t"),
)
def test_arbitrary_csv_fields_round_trip(fields_by_id, delimiter):
    expected = [
        [row_id, speaker, "dev", text] for row_id, (speaker, text) in sorted(fields_by_id.items())
    ]
    assert load_manifest_text(format_csv([HEADER, *expected], delimiter)) == expected


@given(st.text(st.characters(exclude_categories=["Cs", "Cc"], exclude_characters="\ufeff")))
def test_arbitrary_utf8_text_round_trips(text):
    Path("text.txt").write_bytes(text.encode())
    assert read_text(Path("text.txt")) == text


@given(
    st.binary(max_size=60) | st.text('id,;"\n\tstar1 {}:[', max_size=60).map(str.encode),
    st.sampled_from([("m.csv", b"id,start\n"), ("m.jsonl", b"")]),
)
def test_random_content_is_loaded_or_rejected_with_file_name(content, manifest):
    file_name, header = manifest
    Path(file_name).write_bytes(header + content)
    try:
        assert len(load_corpus(file_name)) > 0
    except UsageError as error:
        assert file_name in str(error)


@pytest.mark.parametrize(
    ("text", "expected_message"),
    [
        ("name,x\na,1", "no header line"),
        ("id,text\na,one, two", "m.csv:2: expected 2 fields, got 3"),
        ("id,ID\na,b", "m.csv:1: the column 'id' is repeated"),
        ('id,text\na,"open\nb,two\n', "m.csv:"),
        ("id,start,end\na,2,1", "m.csv:2: start and end"),
        ("id\n", "the corpus is empty"),
    ],
)
def test_invalid_csv_is_rejected(text, expected_message):
    with pytest.raises(UsageError, match=expected_message):
        load_manifest_text(text)


def test_run_reports_all_corpus_errors_before_any_work(cli, demo, write):
    clip = demo.with_name("synthetic00.mkv")
    write("backwards.align", "0 9000 sil\n9000 4000 see\n")
    write("long.align", "0 9000 sil\n9000 900000 see\n")
    lines = [
        "id,split,video,alignment",
        f"a,train,{clip},backwards.align",
        f"a,train,{clip},long.align",
        "b,test,missing.mkv,long.align",
        f"c,tset,{clip},backwards.align",
    ]
    write("m.csv", "\n".join(lines))
    result = cli("run", "visemes", "--corpus", "m.csv", "-o", "out")
    assert result.code == 2
    assert not Path("out").exists()
    assert "m.csv:3: the id 'a' is also at m.csv:2" in result.err
    assert "m.csv:4: b: 'video' names a file that is missing" in result.err
    assert "m.csv:5: split 'tset'; did you mean 'test'?" in result.err
    assert "backwards.align:2: 'see' runs backwards" in result.err


def test_missing_column_is_an_error_only_if_graph_reads_it(cli, write, demo):
    header, *rows = demo.read_text().replace(",synthetic", f",{demo.parent}/synthetic").splitlines()
    write("m.csv", "\n".join([header.replace("video", "audio"), *rows]))
    assert cli("check", "audio_words", "--corpus=m.csv").code == 0
    result = cli("check", "lipreading", "--corpus=m.csv")
    assert "no column 'video' (it has id, speaker, split, audio, alignment)" in result.err
