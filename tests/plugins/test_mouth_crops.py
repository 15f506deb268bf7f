"""`prepare`'s output as an input: its mouth crops, and the file columns of its source."""

import csv
from pathlib import Path

import cv2
import numpy as np
import pytest
from scipy.io import wavfile

import avflow
from avflow import Features, Labels, Segment, Video
from avflow.corpus.label_files import read_labels
from avflow.demo.examples import create_example
from avflow.media.video_encoder import write_mp4
from avflow_plugins import lips, prepare, unary

CUT_PLUGIN = """
from avflow import Audio, Piece, node

@node
def second(audio: Audio) -> list[Piece]:
    return [Piece(1.0, 2.0)]
"""
CUT_GRAPH = """
avflow: 2
steps:
  clips: {cut: cutter.second, in: {audio: corpus.audio}}
  sound: {map: prepare.sound, in: {audio: clips.audio}}
manifest: {audio: sound}
"""
PARENT_PLUGIN = """
from avflow import Piece, node

@node
def to_upper(text: str) -> str:
    return text.upper()

@node
def split_letters(text: str) -> list[Piece]:
    return [Piece(index, index + 1, value=index) for index in range(len(text))]

@node
def get_letter(text: str, index: int) -> str:
    return text[index]
"""
PARENT_GRAPH = """
avflow: 2
steps:
  upper: {map: cutter.to_upper, in: {text: corpus.text}}
  letters: {cut: cutter.split_letters, in: {text: corpus.text}}
  letter: {map: cutter.get_letter, in: {text: {parent: upper}, index: "letters:value"}}
outputs: [letter]
"""


def test_trackers_extract_the_same_mouth_from_a_crop_as_from_its_source(demo):
    source_path = demo.with_name("synthetic00.mkv")
    source = avflow.open_video(source_path, 0, 1)
    (source_face,) = lips.faces(source).people
    Path("crop.mp4").write_bytes(prepare.mouth(source_path, 0, 0, source_face.points).content)
    crop = avflow.open_video("crop.mp4")
    (face,) = lips.faces(crop).people
    for result, expected in ((face, source_face), (lips.track(crop), lips.track(source))):
        assert result.confidence.values.all()
        correlations = np.corrcoef(result.mouth.frames.ravel(), expected.mouth.frames.ravel())
        assert correlations[0, 1] > 0.9


def test_mouth_crops_from_regions_unless_they_lack_area_or_resolution():
    # The face is large enough for downscaled regions, and the frame for downscaled tracking.
    frames = [cv2.resize(frame, None, fx=4, fy=4) for frame in create_example(0)["video"].frames]
    write_mp4(Video(np.pad(frames[:20], ((0, 0), (0, 0), (700, 0))), 25), Path("large.mp4"))
    faces = lips.faces(avflow.open_video("large.mp4"), keep_regions=True)
    assert faces.regions.boxes[:, 4].min() > 1

    def encode_mouth(regions, **parameters):
        inputs = (Path("large.mp4"), 0, 0.12, faces.people[0].points, regions)
        Path("crop.mp4").write_bytes(prepare.mouth(*inputs, **parameters).content)
        return avflow.open_video("crop.mp4").frames.astype(int)

    assert 0 < np.abs(encode_mouth(faces.regions) - encode_mouth(None)).mean() < 1.5
    for parameters in ({"view": 160}, {"size": 256}):
        crops = encode_mouth(faces.regions, **parameters)
        assert np.array_equal(crops, encode_mouth(None, **parameters))


def test_parent_reference_gives_each_piece_the_value_of_its_utterance(write):
    plugin = write("cutter.py", PARENT_PLUGIN)
    flow = avflow.load(write("g.yaml", PARENT_GRAPH), plugins=[plugin], jobs=1)
    table = flow.run(write("m.csv", "id,text\na,xy\nb,z")).compute()["letter"]
    assert table["value"].tolist() == ["X", "Y", "Z"]

    with pytest.raises(avflow.UsageError, match="mixes the corpora"):
        flow.set({"letter.in.text": "upper"}).check()
    with pytest.raises(avflow.UsageError, match="'parent' suits only a map over the pieces"):
        flow.set({"upper.in.text": {"parent": "corpus.text"}}).check()


@pytest.mark.filterwarnings("ignore:no face")
def test_blank_crops_and_large_videos_without_a_face_have_no_mouth():
    noise = np.random.default_rng(0).integers(256, size=(2, 160, 160), dtype=np.uint8)
    for frames in (np.zeros((2, 96, 96), np.uint8), noise, noise[:, :72, :128]):
        assert not lips.faces(Video(frames, 25)).people
        assert not lips.track(Video(frames, 25)).confidence.values.any()


def test_fit_rejects_features_that_never_change():
    features = [Features(np.ones((50, 4)), 25)] * 8
    labels = [Labels([Segment("A", 0, 1), Segment("S", 1, 2)])] * 8
    with pytest.raises(ValueError, match="no face was found"):
        unary.network.fit(features, labels, rng=np.random.default_rng(0))


def test_new_corpus_has_the_file_columns_of_its_source_cut_to_each_clip(cli, write):
    mixture, target = np.random.default_rng(0).uniform(-1, 1, (2, 48000)).astype(np.float32)
    wavfile.write("mixture.wav", 16000, mixture)
    wavfile.write("target.wav", 16000, target)
    write("words.ctm", "mixture 1 0.2 0.5 one\nmixture 1 1.25 0.5 two\n")
    write("notes.json", "{}")
    write(
        "corpus.csv",
        """
        id,split,audio,target,alignment,notes
        a,test,mixture.wav,target.wav,words.ctm,notes.json
        b,test,mixture.wav,missing.wav,,
        """,
    )
    plugin_path, graph_path = write("cutter.py", CUT_PLUGIN), write("cut.yaml", CUT_GRAPH)
    result = cli("run", graph_path, "--corpus=corpus.csv", "--plugin", plugin_path, "-oout", "-j1")
    assert result.code == 0, result.err

    row, incomplete_row = csv.DictReader(Path("out/manifest.csv").read_text().splitlines())
    assert np.array_equal(wavfile.read(f"out/{row['target']}")[1], target[16000:32000])
    words = [word for word in read_labels(f"out/{row['alignment']}") if word.label == "two"]
    assert [(word.start, word.end) for word in words] == [(0.25, 0.75)]
    assert Path("out", row["notes"]).read_text() == "{}"
    assert incomplete_row["target"] == incomplete_row["notes"] == ""
    assert "missing.wav" in Path("out/dropped.csv").read_text()
