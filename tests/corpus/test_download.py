"""`avflow download`, against a server on loopback."""

import io
import threading
import zipfile
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import numpy as np
import pytest

from avflow.corpus.load import load_corpus

VIDEO_BYTES = np.random.default_rng(0).bytes(20_000)
VIDEO_MEMBERS = {
    "s5/aa.mpg": VIDEO_BYTES,
    "s5/ab.mpg": VIDEO_BYTES,
    "../../up.mpg": b"x",
    "__MACOSX/s5/._aa.mpg": b"",
}
# As in GRID, the alignments of s5 are in the directory of another speaker.
ALIGNMENT_MEMBERS = {
    "alignments/s6/aa.align": "0 9 right",
    "alignments/s6/ab.align": "0 9 right",
    "alignments/s5/aa.align": "0 9 wrong",
}


def create_zip(members):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return buffer.getvalue()


class GridServer(HTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), GridRequestHandler)
        self.files = {
            "s5.zip": create_zip(VIDEO_MEMBERS),
            "alignments.zip": create_zip(ALIGNMENT_MEMBERS),
        }
        self.requests = []  # The file name and the offset of each.
        self.user_agent = None
        self.max_response_bytes = None
        self.supports_ranges = True
        self.throttled_request_count = 0


class GridRequestHandler(BaseHTTPRequestHandler):
    def do_GET(self):
        server = self.server
        name = self.path[1:].partition("?")[0]
        offset = 0
        if server.supports_ranges:
            offset = int(self.headers.get("Range", "0").removeprefix("bytes=").removesuffix("-"))
        server.requests.append((name, offset))
        server.user_agent = self.headers["User-Agent"]
        if len(server.requests) <= server.throttled_request_count:
            self.send_response(429)
            self.send_header("Retry-After", "7")
            self.end_headers()
        elif name not in server.files:
            self.send_error(404)
        else:
            body = server.files[name][offset:]
            self.send_response(206 if offset else 200)
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body[: server.max_response_bytes])

    def log_message(self, *_):
        pass


@pytest.fixture
def server():
    with GridServer() as grid_server:
        threading.Thread(target=grid_server.serve_forever, args=(0.02,), daemon=True).start()
        yield grid_server
        grid_server.shutdown()


@pytest.fixture
def download_speaker(server, cli):
    def run_download(speaker="s5"):
        url = f"http://127.0.0.1:{server.server_port}"
        return cli("download", "grid", speaker, "-o", "a/b", f"--url={url}")

    return run_download


def test_download_extracts_only_into_speaker_directory(download_speaker):
    assert download_speaker().code == 0
    paths = sorted(str(path) for path in Path().rglob("*.mpg"))
    assert paths == ["a/b/s5/aa.mpg", "a/b/s5/ab.mpg", "a/b/s5/up.mpg"]


def test_download_matches_alignments_by_file_names(download_speaker):
    assert download_speaker().code == 0
    assert Path("a/b/s5/aa.align").read_text() == "0 9 right"
    assert load_corpus("a/b").columns["alignment"][:2] == ["s5/aa.align", "s5/ab.align"]


def test_completed_download_is_not_repeated(download_speaker, server):
    assert download_speaker().code == 0
    assert download_speaker().code == 0
    assert server.requests == [("s5.zip", 0), ("alignments.zip", 0)]


def test_download_keeps_a_different_file_and_accepts_an_identical_one(download_speaker, write):
    path = write("a/b/s5/aa.align", "my corrections")
    assert download_speaker().code == 2
    assert list(path.parent.iterdir()) == [path]
    assert path.read_text() == "my corrections"
    path.write_text("0 9 right")
    assert download_speaker().code == 0
    assert Path("a/b/s5/ab.mpg").read_bytes() == VIDEO_BYTES


def test_download_resumes_after_dropped_connection(download_speaker, server):
    server.max_response_bytes = 15_000
    assert download_speaker().code == 0
    assert server.requests[:3] == [("s5.zip", 0), ("s5.zip", 15_000), ("s5.zip", 30_000)]
    assert Path("a/b/s5/ab.mpg").read_bytes() == VIDEO_BYTES


def test_download_restarts_if_server_ignores_ranges(download_speaker, server):
    server.max_response_bytes = 15_000
    server.supports_ranges = False
    assert download_speaker().code == 1
    server.max_response_bytes = None
    assert download_speaker().code == 0
    assert Path("a/b/s5/ab.mpg").read_bytes() == VIDEO_BYTES


def test_corrupt_archive_is_not_extracted_and_is_downloaded_again(download_speaker, server):
    archive = server.files["s5.zip"]
    server.files["s5.zip"] = archive[:30_000] + b"xxxxxx" + archive[30_006:]
    result = download_speaker()
    assert result.code == 1
    assert "fails its checksum" in result.err
    assert not Path("a/b/s5").exists()
    server.files["s5.zip"] = archive
    assert download_speaker().code == 0


def test_unknown_speaker_is_rejected_without_request(download_speaker, server):
    assert download_speaker("s21").code == 2
    assert server.requests == []


def test_missing_archive_reports_http_status(download_speaker):
    assert "404" in download_speaker("s4").err


def test_download_sends_user_agent_and_honors_retry_after(download_speaker, server, monkeypatch):
    server.throttled_request_count = 2
    sleep_seconds = []
    monkeypatch.setattr("urllib3.util.retry.time.sleep", sleep_seconds.append)
    assert download_speaker().code == 0
    assert sleep_seconds == [7, 7]
    assert server.user_agent.startswith("avflow/")
