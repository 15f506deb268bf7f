"""One real clip, converted to unusual containers, codecs, rates and layouts."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import av
import numpy as np
import pytest

import avflow

pytestmark = pytest.mark.xdist_group("unusual_formats")

VALID_FILES = """
control.mp4 portrait_rotated.mp4 variable_fps.mp4 fps_29.97.mp4 fps_30.mp4 fps_60.mp4 fps_15.mp4
full_hd.mp4 hevc_10bit.mov interlaced.ts anamorphic.mp4 odd_size.mp4 greyscale.mkv no_duration.webm
two_audio_tracks.mkv audio_starts_late.mkv video_starts_late.mkv cover_art.mp3 latin1_tag.avi
piped_header.wav surround_5.1.mp4 right_channel_only.mp4 out_of_phase.mkv rate_8k.mkv rate_96k.mkv
very_quiet.mkv clipped.mkv digital_silence.mkv face_gap.mp4 two_faces.mp4 tiny_face.mp4
very_short.mp4 no_video.mp4 extras.mkv extras.mp4 trimmed.mp4 upside_down.mp4 stretched.mp4 grid.mpg
""".split()
VALID_FILES += ["Zoë 访谈 10:30 (final).mp4", "take:2 café.mp4"]
AUDIO_ONLY_FILES = ("cover_art.mp3", "piped_header.wav", "no_video.mp4")
VIDEO_FILES = [name for name in VALID_FILES if name not in AUDIO_ONLY_FILES]
SPEECH_FILES = [
    name for name in VALID_FILES if name not in ("very_short.mp4", "digital_silence.mkv")
]
EXPECTED_ERRORS = {
    "no_audio.mp4": "no audio stream",
    "truncated_no_index.mp4": "damaged",
    "truncated_playable.mp4": "truncated",
    "zero_bytes.mp4": "empty",
}
ALL_FILES = [*VALID_FILES, *EXPECTED_ERRORS]
EXPECTED_NOTES = {
    "two_audio_tracks.mkv": "track 2 of 2",
    "clipped.mkv": "clipped",
    "face_gap.mp4": "no face at 1.0-2.0 s",
    "no_video.mp4": "no video stream",
}
# A file's start on the timeline of control.mp4. Some containers count codec priming as audio.
START_TIMES = {"trimmed.mp4": 0.7, "extras.mkv": -1024 / 48000, "interlaced.ts": -256 / 48000}
PROBED_SECTIONS = (
    "stream=codec_type,sample_rate,channels,width,pix_fmt,field_order,sample_aspect_ratio",
    "stream_side_data=rotation",
    "stream_disposition=default,attached_pic",
    "chapter=start_time",
)
GRAPH = """
avflow: 1
steps:
  lips: {map: lips.track, in: {video: corpus.video}}
  audio: {map: enhance.unprocessed, in: {audio: corpus.audio}}
outputs: [lips, audio]
"""


def run_ffmpeg(*arguments):
    command = ["ffmpeg", "-nostdin", "-v", "error", *map(str, arguments)]
    return subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout


def decode_last_track(path):
    """Return ffmpeg's own decoding from time 0, as (time, channels) at 16 kHz."""
    with av.open(f"file:{path}") as container:
        track = len(container.streams.audio) - 1
        channel_count = container.streams.audio[track].cctx.channels
    options = f"-map 0:a:{track} -af aresample=16000:first_pts=0 -f f32le -".split()
    content = run_ffmpeg("-i", f"file:{path}", *options)
    return np.frombuffer(content, "<f4").reshape(-1, channel_count)


def decode_frame_checksums(path):
    """Return each video frame's timestamp in milliseconds, and its checksum."""
    options = "-map 0:v -enc_time_base 1/1000 -fps_mode passthrough -f framecrc -".split()
    lines = run_ffmpeg("-i", f"file:{path}", *options).splitlines()
    rows = [line.split(b",") for line in lines if not line.startswith(b"#")]
    return np.array([int(row[2]) for row in rows]), [row[5] for row in rows]


def drop_square_aspect_ratio(entries):
    """A file that declares no aspect ratio is equivalent to one that declares 1:1."""
    return {name: value for name, value in entries.items() if value != "1:1"}


def add_subtitle_and_chapter_files(directory, scratch):
    subtitles, metadata = scratch / "subtitles.srt", scratch / "chapters.txt"
    subtitles.write_text("1\n00:00:01,000 --> 00:00:02,000\nHello\n")
    chapters = [f"[CHAPTER]\nTIMEBASE=1/1\nSTART={n}\nEND={n + 1}\ntitle=c{n}\n" for n in (0, 1)]
    metadata.write_text("".join([";FFMETADATA1\n", *chapters]))
    inputs = ["-i", directory / "control.mp4", "-i", subtitles, "-i", metadata]
    options = ["-map_chapters", 2, "-c", "copy"]
    run_ffmpeg(*inputs, *options, directory / "extras.mkv")
    run_ffmpeg(*inputs, *options, "-c:s", "mov_text", directory / "extras.mp4")


def add_container_transform_files(directory, scratch):
    """Add files whose container, not their codec, trims, stretches or rotates the video."""
    control = ["-i", directory / "control.mp4"]
    run_ffmpeg("-ss", 0.7, *control, "-c", "copy", directory / "trimmed.mp4")

    narrow = scratch / "narrow.mp4"
    run_ffmpeg(*control, "-vf", "scale=240:288,setsar=1", "-c:a", "copy", narrow)
    run_ffmpeg("-i", narrow, "-c", "copy", "-aspect", "5:4", directory / "stretched.mp4")

    flipped = scratch / "flipped.mp4"
    run_ffmpeg(*control, "-vf", "hflip,vflip", "-c:a", "copy", flipped)
    if b"-display_rotation" in run_ffmpeg("-h", "full"):
        arguments = ["-display_rotation", 180, "-i", flipped]
    else:
        arguments = ["-i", flipped, "-metadata:s:v", "rotate=180"]
    run_ffmpeg(*arguments, "-c", "copy", directory / "upside_down.mp4")


@pytest.fixture(scope="module")
def input_directory(shared, generate_media, tmp_path_factory):
    directory = generate_media("make_awkward_media.sh")
    scratch = tmp_path_factory.mktemp("scratch")
    add_subtitle_and_chapter_files(directory, scratch)
    add_container_transform_files(directory, scratch)
    shutil.copy(shared / "data/faces/unlabelled_1.mpg", directory / "grid.mpg")
    return directory


@pytest.fixture(scope="module")
def enhance_run(input_directory, tmp_path_factory):
    """The output directory and the finished process of one `enhance` of all files."""
    directory = tmp_path_factory.mktemp("enhanced")
    command = [sys.executable, "-m", "avflow", "enhance", "-j1", "-o", directory, *ALL_FILES]
    process = subprocess.run(
        command, cwd=input_directory, capture_output=True, text=True, check=False
    )
    return directory, process


@pytest.fixture
def output_directory(enhance_run):
    return enhance_run[0]


@pytest.fixture
def get_messages(enhance_run):
    """A function that returns what `enhance` printed about one file, without the file's name."""
    lines = enhance_run[1].stderr.splitlines()
    return lambda name: "".join(line[len(name) :] for line in lines if line.startswith(name))


@pytest.fixture(scope="module")
def graph_result(input_directory, tmp_path_factory):
    directory = tmp_path_factory.mktemp("run")
    graph, manifest = directory / "graph.yaml", directory / "manifest.csv"
    graph.write_text(GRAPH)
    rows = [f"{name},{input_directory / name}\n" for name in ALL_FILES]
    manifest.write_text("".join(["id,video\n", *rows]), "utf-8")
    return avflow.run(graph, manifest, cache=directory / "cache", jobs=1).compute()


@pytest.fixture(scope="module")
def graph_values(graph_result):
    """Each output step's values, by file name."""
    return {
        step: {row["id"]: value for row, value in graph_result.entries(step)}
        for step in graph_result
    }


def test_enhance_exits_with_partial_failure(enhance_run):
    _, process = enhance_run

    assert process.returncode == 3
    assert "Traceback" not in process.stderr


def test_enhance_writes_only_valid_files(output_directory):
    names = {path.name for path in output_directory.iterdir()}

    assert names == {".avflow-outputs", *VALID_FILES}


@pytest.mark.parametrize(("name", "expected"), [*EXPECTED_ERRORS.items(), *EXPECTED_NOTES.items()])
def test_enhance_prints_error_or_note(get_messages, name, expected):
    assert expected in get_messages(name)


def test_enhance_prints_nothing_about_control_file(get_messages):
    assert get_messages("control.mp4") == ""


@pytest.mark.parametrize("name", VALID_FILES)
def test_enhance_keeps_stream_properties(input_directory, output_directory, ffprobe, name):
    paths = (input_directory / name, output_directory / name)
    expected, actual = (
        ffprobe(path, PROBED_SECTIONS, object_hook=drop_square_aspect_ratio) for path in paths
    )
    input_has_hvc1_tag, output_has_hvc1_tag = (b"hvc1" in path.read_bytes() for path in paths)

    assert actual == expected
    assert output_has_hvc1_tag == input_has_hvc1_tag


@pytest.mark.parametrize("name", VIDEO_FILES)
def test_enhance_keeps_video_frames_and_timestamps(input_directory, output_directory, name):
    input_times_ms, input_checksums = decode_frame_checksums(input_directory / name)
    output_times_ms, output_checksums = decode_frame_checksums(output_directory / name)

    assert output_checksums == input_checksums
    assert np.abs(output_times_ms - input_times_ms).max() <= 6


@pytest.mark.parametrize("name", VALID_FILES)
def test_enhance_keeps_audio_duration_and_speech(input_directory, output_directory, name):
    original = decode_last_track(input_directory / name)
    output = decode_last_track(output_directory / name)

    assert abs(len(output) - len(original)) <= 0.035 * 16000
    length = min(len(original), len(output))
    original, output = original[:length].ravel(), output[:length].ravel()
    if name == "digital_silence.mkv":
        assert not output.any()
    elif name in SPEECH_FILES:
        assert original @ output / (original @ original) == pytest.approx(1, abs=0.1)


def test_run_fails_only_on_invalid_files(graph_result):
    assert {failure.item for failure in graph_result.failures} == EXPECTED_ERRORS.keys()


@pytest.mark.parametrize("name", SPEECH_FILES)
def test_run_reads_audio_time_aligned_with_control(graph_values, name):
    audio = graph_values["audio"][name].shifted(START_TIMES.get(name, 0)).slice(1, 2.5).samples
    control = graph_values["audio"]["control.mp4"].slice(1, 2.5).samples

    # The lag may be 8 samples, which is 0.5 ms: Matroska stores whole milliseconds.
    max_correlation = np.correlate(audio, control[8:-8]).max()

    assert max_correlation > 0.8 * np.linalg.norm(audio) * np.linalg.norm(control)


@pytest.mark.parametrize("name", [name for name in SPEECH_FILES if name in VIDEO_FILES])
def test_run_reads_mouth_time_aligned_with_control(graph_values, name):
    segment = (0, 0.95) if name == "face_gap.mp4" else (0.8, 2.9)
    mouth = graph_values["lips"][name].mouth.shifted(START_TIMES.get(name, 0))
    frames = mouth.slice(*segment).frames
    control_frames = graph_values["lips"]["control.mp4"].mouth.slice(*segment).frames

    frame_count = min(len(frames), len(control_frames))
    motion = (frames - frames.mean(axis=0))[:frame_count]
    control_motion = (control_frames - control_frames.mean(axis=0))[:frame_count]

    assert np.corrcoef(motion.ravel(), control_motion.ravel())[0, 1] > 0.6


def test_recognize_labels_each_valid_file_to_its_end(input_directory, cli, root):
    model = root / "tests/inference/format1/small.model"
    paths = [input_directory / name for name in ALL_FILES]
    expected_ends = dict.fromkeys(VALID_FILES, 3) | {"trimmed.mp4": 2.3, "very_short.mp4": 0.1}

    result = cli("recognize", *paths, "--model", model, "-j1")

    records = map(json.loads, result.out.splitlines())
    ends = {Path(record["file"]).name: record["segments"][-1]["end"] for record in records}
    assert result.code == 3
    assert ends == pytest.approx(expected_ends, abs=0.06)
