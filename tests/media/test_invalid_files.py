"""Missing, empty, corrupt and indirect input files."""

import socket
from pathlib import Path

import av
import pytest

from avflow.media.container import decode_frames


def list_packets(name, stream_type):
    """Return the (size, byte offset) of each packet of the first stream of `stream_type`."""
    with av.open(name) as container:
        packets = container.demux(**{stream_type: 0})
        return [(packet.size, packet.pos) for packet in packets if packet.size]


def corrupt_packets(name, packets, intact_fraction=0):
    """Overwrite each of `packets`, except for its first `intact_fraction`."""
    content = bytearray(Path(name).read_bytes())
    for size, offset in packets:
        intact_size = round(size * intact_fraction)
        content[offset + intact_size : offset + size] = b"\xff" * (size - intact_size)
    Path(name).write_bytes(content)


@pytest.fixture
def aac_file(ffmpeg):
    ffmpeg("-f", "lavfi", "-i", "sine=duration=2", "in.m4a")
    return "in.m4a"


def test_enhance_continues_after_empty_and_missing_files(halving, clip):
    Path("empty.mp4").touch()

    result = halving("empty.mp4", clip, "missing.mp4", "-o", "out")

    assert result.code == 3
    assert "empty.mp4: the file is empty" in result.err
    assert "missing.mp4: no such file" in result.err
    assert {path.name for path in Path("out").iterdir()} == {".avflow-outputs", "in.mkv"}


def test_playlists_and_urls_open_no_connection_and_no_other_file(halving, write, clip):
    with socket.create_server(("127.0.0.1", 0)) as server:
        url = f"http://127.0.0.1:{server.getsockname()[1]}/a.ts"
        write("list.m3u8", f"#EXTM3U\n#EXT-X-TARGETDURATION:3\n#EXTINF:3,\n{url}\n#EXT-X-ENDLIST\n")
        write("concat.mp4", f"ffconcat version 1.0\nfile {clip}\n")

        assert halving("list.m3u8", "concat.mp4", url, "-o", "out").code == 1

        server.setblocking(False)
        with pytest.raises(BlockingIOError):
            server.accept()


@pytest.mark.parametrize(
    ("stream_type", "intact_fraction", "expected_note_count"),
    [("video", 0, 1), ("video", 0.5, 1), ("audio", 0, 1), ("video", 1, 0)],
)
def test_enhance_reports_corrupt_frame_once(
    cli, ffmpeg, clip, stream_type, intact_fraction, expected_note_count
):
    ffmpeg("-i", clip, "-c:v", "libx264", "in.mp4")
    largest_packet = max(list_packets("in.mp4", stream_type)[10:-10])
    corrupt_packets("in.mp4", [largest_packet], intact_fraction)

    result = cli("enhance", "in.mp4", "-o", "out.mp4", "-j1")

    assert result.code == 0
    assert result.err.count("damaged") == expected_note_count
    assert result.err.count(f"the {stream_type} has a damaged frame") == expected_note_count


@pytest.mark.parametrize(("options", "expected_thread_count"), [((), 3), (("-j1",), 1)])
def test_enhance_decodes_large_corrupt_video_on_idle_cores(
    cli, ffmpeg, clip, monkeypatch, options, expected_thread_count
):
    ffmpeg("-i", clip, "-t", 1.2, "-s", "640x480", "-c:v", "libx264", "in.mp4")
    corrupt_packets("in.mp4", [max(list_packets("in.mp4", "video")[10:-10])], 0.5)
    thread_counts = []

    def decode_and_record(container, stream, *arguments):
        for frame in decode_frames(container, stream, *arguments):
            thread_counts.append(stream.cctx.thread_count)
            yield frame

    monkeypatch.setattr("avflow.media.video_reader.decode_frames", decode_and_record)
    monkeypatch.setattr("avflow.inference.session.count_jobs", lambda jobs: jobs or 3)

    result = cli("enhance", "in.mp4", "-o", "out.mp4", *options)

    assert result.code == 0
    assert result.err.count("the video has a damaged frame") == 1
    assert max(thread_counts) == expected_thread_count


def test_enhance_rejects_audio_without_an_intact_frame(cli, aac_file):
    corrupt_packets(aac_file, list_packets(aac_file, "audio"))

    result = cli("enhance", aac_file, "-o", "out.wav", "-j1")

    assert result.code == 1
    assert "damaged, or not a recording" in result.err
    assert not Path("out.wav").exists()


def test_corpus_run_reports_corrupt_audio_frame_once(cli, write, aac_file):
    corrupt_packets(aac_file, [list_packets(aac_file, "audio")[40]])
    steps = "steps: {copy: {map: enhance.unprocessed, in: {audio: corpus.audio}}}"
    graph = write("graph.yaml", f"avflow: 1\n{steps}\noutputs: [copy]")
    manifest = write("manifest.csv", f"id,audio\na,{aac_file}")

    result = cli("run", graph, "--corpus", manifest, "-o", "out", "-j1")

    assert result.code == 0
    assert result.err.count("a: the audio has a damaged frame") == 1
