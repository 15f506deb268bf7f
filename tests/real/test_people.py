"""The face tracker and `separate`, on real scenes and on footage of the dev split."""

import os
from pathlib import Path

import numpy as np
import pytest

import avflow
from avflow.inference import session
from avflow.media.audio_reader import SampleReader
from avflow_plugins import lips, metrics

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

PANEL_FILTER = (
    "fps=25,scale=400:300:force_original_aspect_ratio=decrease,pad=400:300:-1:-1,setsar=1"
)
CODEC_OPTIONS = ("-c:v", "mjpeg", "-q:v", 3, "-c:a", "flac")
NO_FACES_PLUGIN = """
from avflow import Faces, node

@node(stage="face_tracker")
def no_faces(video):
    return Faces([])
"""


@pytest.fixture
def clips(shared):
    """The paths of two clips of different people."""
    return [shared / f"data/footage/dev/{name}.mp4" for name in ("p17_1", "p20_1")]


def compute_visible_fraction(face):
    return (face.confidence.values > 0).mean()


@pytest.mark.parametrize(
    ("scene", "expected_count"),
    [("scenes/bar", 1), ("scenes/crosstalk_one_shot", 2), ("footage/dev/p18_1", 1)],
    ids=["side view", "patterned tie", "badge"],
)
def test_tracker_finds_each_face_without_false_positives(shared, scene, expected_count):
    people = lips.faces(avflow.open_video(shared / f"data/{scene}.mp4", 0, 5)).people

    assert len(people) == expected_count
    assert min(map(compute_visible_fraction, people)) > 0.9


def test_yunet_mouth_position_matches_built_in_network(clips):
    model_name = os.environ.get("YUNET", "opencv/face_detection_yunet")
    video = avflow.open_video(clips[0], 0, 3)
    try:
        (yunet_face,) = lips.yunet(
            video, model=avflow.Pretrained.from_text(model_name, Path())
        ).people
    except avflow.UsageError:
        pytest.skip("YuNet cannot be fetched; name its file in $YUNET")

    points = lips.faces(video).people[0].points.values

    eye_distance = np.linalg.norm(points[:, 0] - points[:, 1], axis=1).mean()
    mouth_error = np.linalg.norm(points[:, 3] - yunet_face.points.values[:, 3], axis=1).mean()
    assert mouth_error < 0.12 * eye_distance


def test_tracker_keeps_identity_when_aspect_ratio_changes(clips, ffmpeg):
    for index, size in enumerate(["640:360", "240:320"]):
        letterbox = f"scale={size}:force_original_aspect_ratio=decrease,pad={size}:-1:-1,setsar=1"
        segment = ["-ss", 2 * index, "-t", 2, "-i", clips[0]]
        ffmpeg(*segment, "-vf", letterbox, "-c:v", "libx264", f"{index}.ts")
    Path("list.txt").write_text("file 0.ts\nfile 1.ts\n")
    ffmpeg("-f", "concat", "-i", "list.txt", "-c", "copy", "both.ts")

    (person,) = lips.faces(avflow.open_video("both.ts")).people

    assert compute_visible_fraction(person) > 0.9


def test_separate_assigns_turns_across_shots_chunks_and_off_screen_speech(
    clips, cli, monkeypatch, ffmpeg
):
    monkeypatch.setattr(session, "CHUNK_DURATION", 6.0)
    # Clip index, start, end and video filter. The second person speaks from 4 to 10 s.
    shots = [
        (0, 0, 4, "null"),
        (1, 0, 6, "null"),
        (0, 4, 8, "drawbox=t=fill"),
        (0, 8, 11, "scale=300:225,pad=400:300:0:75"),
    ]
    filters = labels = ""
    for index, (clip, start, end, effect) in enumerate(shots):
        filters += (
            f"[{clip}:v]{PANEL_FILTER},trim={start}:{end},setpts=PTS-STARTPTS,{effect},"
            f"setsar=1[v{index}];[{clip}:a]atrim={start}:{end},asetpts=PTS-STARTPTS,"
            f"aformat=r=44100:cl=stereo[a{index}];"
        )
        labels += f"[v{index}][a{index}]"
    filters += f"{labels}concat=n=4:v=1:a=1"
    path = Path("a <b>.mkv")
    ffmpeg("-i", clips[0], "-i", clips[1], "-filter_complex", filters, *CODEC_OPTIONS, path)

    result = cli("separate", path, "-o", "out", "-j1")

    assert result.code == 0, result.err
    directory = Path("out", path.stem)
    assert {file.name for file in directory.iterdir()} == {
        *("person1.jpg", "person1.wav", "person2.jpg", "person2.wav"),
        *(".avflow-outputs", "report.html", "rest.wav", "turns.rttm"),
    }

    mixture = avflow.open_audio(path)
    is_second_person = (mixture.times > 4) & (mixture.times < 10)
    for name, is_active in (("person1", ~is_second_person), ("person2", is_second_person)):
        reference = avflow.Audio(mixture.samples * is_active, 16000)
        assert metrics.si_sdr(avflow.open_audio(directory / f"{name}.wav"), reference) > 12

    tracks = [SampleReader(file, 44100).read(0, 10**7) for file in directory.glob("*.wav")]
    assert np.abs(sum(tracks) - SampleReader(path, 44100).read(0, 10**7)).max() < 1e-4

    rows = [line.split() for line in (directory / "turns.rttm").read_text().splitlines()]
    midpoints = [float(row[3]) + float(row[4]) / 2 for row in rows]
    expected_speakers = ["person2" if 4 < time < 10 else "person1" for time in midpoints]
    assert [row[7] for row in rows] == expected_speakers
    assert set(expected_speakers) == {"person1", "person2"}

    page = (directory / "report.html").read_text()
    assert page.count("<audio") == 3
    assert "a &lt;b&gt;.mkv" in page


@pytest.fixture
def speaker_and_listener(clips, ffmpeg):
    """A 4 s video of a speaker on the left, and an almost motionless face on the right."""
    slow_motion = "trim=0:0.6,setpts=8*PTS,framerate=25"
    filters = f"[0:v]{PANEL_FILTER}[a];[1:v]{PANEL_FILTER},{slow_motion}[b];[a][b]hstack[v]"
    inputs = ["-i", clips[0], "-i", clips[1], "-filter_complex", filters]
    ffmpeg(*inputs, "-map", "[v]", "-map", "0:a", "-t", 4, *CODEC_OPTIONS, "x.mkv")
    return "x.mkv"


@pytest.mark.parametrize(
    ("command", "output_name", "message"),
    [
        ("separate -o out", "out/x/person2.wav", "person 2 never speaks"),
        ("enhance -o out.wav --face=2", "out.wav", "face 2 never speaks"),
    ],
)
def test_listener_gets_silent_track_and_note(
    speaker_and_listener, cli, command, output_name, message
):
    result = cli(*command.split(), speaker_and_listener, "-j1")

    assert result.code == 0
    assert message in result.err
    track = avflow.open_audio(output_name)
    assert track.duration == pytest.approx(4, abs=0.1)
    assert np.abs(track.samples).max() < 1e-3


def test_separate_replaces_and_removes_only_its_own_tracks(speaker_and_listener, cli, write):
    command = ["separate", speaker_and_listener, "-o", "out", "-j1"]
    user_file = write("out/x/person1.wav", "user data")

    assert cli(*command).code == 2
    assert user_file.read_text() == "user data"
    assert cli(*command, "--overwrite").code == 0

    swap = ["--plugin", write("lab.py", NO_FACES_PLUGIN), "--set=faces.map=lab.no_faces"]
    assert cli(*command, *swap).code == 0
    assert list(Path("out/x").glob("person*")) == [user_file.relative_to(Path.cwd())]


def test_enhance_rejects_face_number_when_no_face_is_detected(clips, cli, write):
    swap = ["--plugin", write("lab.py", NO_FACES_PLUGIN), "--set=faces.map=lab.no_faces"]

    result = cli("enhance", clips[0], "-o", "out.wav", "--face=1", "-j1", *swap)

    assert "there is no face 1" in result.err
