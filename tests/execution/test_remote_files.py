"""Corpora on a web server on loopback, and nodes that take remote files as paths."""

import errno
import hashlib
import os
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import fsspec
import pytest

import avflow
from avflow.cache.interception import ignore_reads

PLUGIN = """
    from functools import cache
    from pathlib import Path

    from avflow import node

    @node
    def read_number(path: Path, *, offset: int = 0) -> int:
        return int(path.read_text()) + offset

    call_log = []

    @node
    def read_and_log_number(path: Path) -> int:
        number = read_number(path)
        call_log.append(number)
        return number

    @node
    def choose_file(path: Path) -> Path:
        return path

    @node
    def read_gain(path: Path) -> int:
        sidecar = path.with_suffix(".gain")
        return int(sidecar.read_text()) if sidecar.exists() else 1

    @node
    def read_memoized_gain(path: Path) -> int:
        return _read_gain_once(path)

    _read_gain_once = cache(lambda path: read_gain(path))

    @node
    def count_siblings(path: Path) -> int:
        return len(list(path.parent.iterdir()))

    @node
    def get_directory_name(path: Path) -> str:
        return path.resolve().parent.name
"""


class RequestHandler(SimpleHTTPRequestHandler):
    """It follows the attributes that the `server` fixture sets."""

    def handle(self):
        # This process also runs the nodes, and a thread's reads count for the running node.
        with ignore_reads():
            super().handle()

    def send_head(self):
        name = self.path.rpartition("/")[2]
        self.server.requests.append((self.command, name))
        if name in self.server.statuses:
            return self.send_error(self.server.statuses[name])
        return super().send_head()

    def list_directory(self, path):
        return super().list_directory(path) if self.server.has_listings else self.send_error(403)

    def end_headers(self):
        path = Path(self.translate_path(self.path))
        if self.server.has_etags and path.is_file():
            self.send_header("ETag", f'"{hashlib.sha256(path.read_bytes()).hexdigest()}"')
        super().end_headers()

    def log_message(self, *_):
        pass


@pytest.fixture
def server(tmp_path, write, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "user"))
    monkeypatch.setattr("avflow.storage.remote.RETRY_INTERVAL_SECONDS", 0)
    write("site/corpus/manifest.csv", "id,split,file\na,test,a.num\nb,test,b.num\n")
    write("site/corpus/a.num", "3")
    write("site/corpus/b.num", "4")
    handler = partial(RequestHandler, directory=tmp_path / "site")
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        server.url = f"http://127.0.0.1:{server.server_port}/corpus"
        server.requests = []
        server.statuses = {}
        server.has_etags = True
        server.has_listings = False
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture
def run_nodes(server, write):
    """Return a function that runs a chain of nodes, whose last step is called `result`."""
    plugins = [write("lab.py", PLUGIN)]

    def run(*node_names, settings=()):
        steps = {}
        source = "corpus.file"
        for step_name, node_name in zip((*node_names[:-1], "result"), node_names, strict=True):
            steps[step_name] = {"map": f"lab.{node_name}", "in": {"path": source}}
            source = step_name
        graph = {"steps": steps, "outputs": "result"}
        return avflow.run(graph, server.url, settings, plugins=plugins, jobs=1).compute()

    return run


def get_values(result):
    return {context["id"]: value for context, value in result.entries("result")}


def replace_keeping_timestamp(name, text):
    path = Path("site/corpus", name)
    status = path.stat()
    path.write_text(text)
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))


@pytest.mark.parametrize("has_etags", [True, False])
def test_http_corpus_recomputes_exactly_the_edited_items(server, run_nodes, has_etags):
    server.has_etags = has_etags
    assert get_values(run_nodes("read_number")) == {"a": 3, "b": 4}
    assert run_nodes("read_number").computed == {}

    replace_keeping_timestamp("a.num", "7")
    result = run_nodes("read_number")
    assert get_values(result) == {"a": 7, "b": 4}
    assert result.computed == {"result": 1}

    replace_keeping_timestamp("manifest.csv", "id,split,file\na,test,a.num\nc,test,b.num\n")
    assert get_values(run_nodes("read_number")) == {"a": 7, "c": 4}


def test_http_directory_without_manifest_is_listed(server, run_nodes):
    server.has_listings = True
    Path("site/corpus/manifest.csv").unlink()
    assert get_values(run_nodes("read_number")) == {"a": 3, "b": 4}
    replace_keeping_timestamp("b.num", "8")
    assert get_values(run_nodes("read_number")) == {"a": 3, "b": 8}


def test_unchanged_http_files_with_etags_are_not_downloaded(server, run_nodes):
    run_nodes("read_number")
    server.requests.clear()
    run_nodes("read_number")
    assert {method for method, name in server.requests if name == "a.num"} == {"HEAD"}


@pytest.mark.parametrize("status", [403, 500])
def test_unreadable_http_file_fails_only_its_item(server, run_nodes, status):
    server.statuses["a.num"] = status
    result = run_nodes("read_number")
    assert get_values(result) == {"b": 4}
    assert [failure.item for failure in result.failures] == ["a"]
    assert str(status) in result.failures[0].message


def test_full_disk_during_download_ends_run_without_retry(server, run_nodes, monkeypatch):
    attempts = []

    def raise_disk_full(_file_system, url, _path):
        attempts.append(url)
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    file_system = fsspec.filesystem("http", use_listings_cache=False)
    monkeypatch.setattr(file_system, "get_file", partial(raise_disk_full, file_system))
    monkeypatch.setattr(fsspec, "url_to_fs", lambda url, **_: (file_system, url))
    with pytest.raises(avflow.AvflowError, match="the disk is full"):
        run_nodes("read_number")
    assert attempts.count(f"{server.url}/a.num") == 1


def test_cached_remote_path_is_downloaded_again(run_nodes):
    run_nodes("choose_file", "read_number")
    result = run_nodes("choose_file", "read_number", settings={"result.with.offset": 10})
    assert get_values(result) == {"a": 13, "b": 14}
    assert result.computed == {"result": 2}
    assert run_nodes("choose_file", "read_number").computed == {}


def test_node_with_module_state_is_cached_for_remote_inputs(run_nodes):
    assert get_values(run_nodes("choose_file", "read_and_log_number")) == {"a": 3, "b": 4}
    assert run_nodes("choose_file", "read_and_log_number").computed == {}


def test_remote_path_output_is_its_url(server, run_nodes):
    assert get_values(run_nodes("choose_file"))["a"] == f"{server.url}/a.num"


def test_remote_path_keeps_its_directory_name(run_nodes):
    assert get_values(run_nodes("get_directory_name")) == {"a": "corpus", "b": "corpus"}


def test_remote_sidecar_is_downloaded_and_is_a_dependency(run_nodes, write):
    write("site/corpus/a.gain", "5")
    assert get_values(run_nodes("read_gain")) == {"a": 5, "b": 1}
    assert run_nodes("read_gain").computed == {}
    write("site/corpus/a.gain", "6")
    write("site/corpus/b.gain", "7")
    assert get_values(run_nodes("read_gain")) == {"a": 6, "b": 7}


@pytest.mark.parametrize("node_name", ["read_memoized_gain", "count_siblings"])
def test_remote_sibling_that_node_cannot_see_fails_item(run_nodes, write, node_name):
    write("site/corpus/a.gain", "5")
    result = run_nodes(node_name)
    assert "a" not in get_values(result)
    assert "add it to the corpus as a column" in result.failures[0].message
