"""The audio-video synchronization of `prepare`, on real recordings."""

from pathlib import Path

import numpy as np
import pandas as pd

import avflow
from avflow import Face, Faces, Features, Video
from avflow.media import video_reader
from avflow_plugins import sync
from avflow_plugins.sync.features import (
    align_lip_features,
    compute_audio_features,
    compute_band_powers,
)


def estimate_frame_offset(mouth_path, audio_path):
    """Return the audio-video offset of one prepared clip, in video frames."""
    audio = avflow.open_audio(audio_path)
    mouth = Video(avflow.open_video(mouth_path).frames[:, 24:72, 16:80], 25)
    ones = Features(np.ones(len(mouth)), 25)
    lip_features = sync.motion(Faces([Face(mouth, confidence=ones, box=ones, look=np.ones(1))]))
    video_features = align_lip_features(lip_features, 0, audio)[0]
    powers = compute_band_powers(audio, len(mouth))
    audio_features = compute_audio_features(powers, powers)
    selector = avflow.load_model(avflow.GENERAL_MODEL).fitted["selector"][()]
    return selector.correlation.estimate_offset(video_features, audio_features)


def test_prepare_does_not_shift_short_synchronized_clips(shared, cli, write):
    names = ["lbak3a", "bbaf3s"]
    rows = [f"{name},test,{shared}/data/grid/s1/{name}.mkv,words" for name in names]
    manifest = write("manifest.csv", "\n".join(["id,split,video,text", *rows]))

    assert cli("run", "prepare", "--corpus", manifest, "-o", "out", "-j1").code == 0
    assert pd.read_csv("out/manifest.csv").offset.tolist() == [0, 0]


def test_prepare_decodes_each_video_once(shared, cli, write, monkeypatch):
    frame_counts = []
    decode_video = video_reader.decode_video

    def count_frames(path, frame_rate, start, frame_count, **options):
        frame_counts.append(frame_count)
        return decode_video(path, frame_rate, start, frame_count, **options)

    monkeypatch.setattr(video_reader, "decode_video", count_frames)
    video = shared / "data/footage/dev/p17_1.mp4"
    manifest = write("manifest.csv", f"id,split,video,start,end\na,test,{video},2,8")

    assert cli("run", "prepare", "--corpus", manifest, "-o", "out", "-j1").code == 0
    # One frame is decoded for the video's size.
    assert [count for count in frame_counts if count > 1] == [150]

    options = ("-o", "decoded", "-j1", "--set=mouth.in.regions=null")
    assert cli("run", "prepare", "--corpus", manifest, *options).code == 0
    names = pd.read_csv("out/manifest.csv").video
    assert len(names) > 1
    for name in names:
        crops, expected = (avflow.open_video(f"{out}/{name}").frames for out in ("out", "decoded"))
        assert np.abs(crops.astype(int) - expected).mean() < 2


def test_prepare_corrects_offset_and_drops_dubbed_shot(shared, cli, ffmpeg):
    # The first speaker's audio is 200 ms late. From 5 s, the video shows another speaker.
    filters = (
        "[0:v]trim=0:5,setpts=PTS-STARTPTS[a];[1:v]trim=0:5,setpts=PTS-STARTPTS[b];[a][b]concat;"
        "[0:a]adelay=200:all=1"
    )
    footage = shared / "data/footage/dev"
    inputs = ["-i", footage / "p17_1.mp4", "-i", footage / "p20_1.mp4", "-filter_complex", filters]
    Path("raw").mkdir()
    ffmpeg(*inputs, "-c:v", "mjpeg", "-q:v", 3, "-c:a", "flac", "raw/x.mkv")

    assert cli("run", "prepare", "--corpus=raw", "-o", "out", "-j1").code == 0

    clips = pd.read_csv("out/manifest.csv")
    assert clips.source_end.max() <= 5
    assert clips.frames.sum() / 25 > 5 / 1.5
    assert set(clips.offset) <= {0.12, 0.16, 0.2}
    assert abs(estimate_frame_offset(f"out/{clips.video[0]}", f"out/{clips.audio[0]}")) <= 1

    dropped = pd.read_csv("out/dropped.csv")
    dubbed = dropped[dropped.reason.str.contains("goes with the sound")]
    assert (dubbed.end - dubbed.start).sum() > 3
