"""Decoding of text files."""

import gzip
from pathlib import Path

import pytest

from avflow import UsageError, read_text


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le", "utf-16-be"])
def test_read_text_decodes_by_byte_order_mark(encoding):
    Path("text.txt").write_bytes("\ufeffid\r\n你好 привет\r".encode(encoding))
    assert read_text(Path("text.txt")) == "id\n你好 привет\n"


@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize(
    ("encoding", "word"),
    [("cp1251", "привет"), ("gbk", "你好"), ("cp1252", "café"), ("shift_jis", "音声")],
)
def test_read_text_rejects_legacy_encoding_and_names_line(encoding, word, newline):
    Path("text.txt").write_bytes(newline.join(["id", "a", word, "b"]).encode(encoding))
    with pytest.raises(UsageError, match=r"^text\.txt:3: .*save the file as UTF-8"):
        read_text(Path("text.txt"))


@pytest.mark.parametrize(
    ("data", "line_number"),
    [
        ("id\na\n".encode("utf-16-le"), 1),
        ("id\na\n".encode("utf-32"), 1),
        ("id\na\n".encode("utf-16") + b"b", 3),
        ("é\n\n".encode("utf-8-sig") + b"\xe9\n", 3),
    ],
    ids=["UTF-16 without mark", "UTF-32", "truncated UTF-16", "cp1252 after UTF-8 mark"],
)
def test_read_text_rejects_malformed_unicode_and_names_line(data, line_number):
    Path("text.gz").write_bytes(gzip.compress(data))
    with pytest.raises(UsageError, match=rf"^text\.gz:{line_number}: .*save the file as UTF-8"):
        read_text(Path("text.gz"))
