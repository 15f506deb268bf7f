"""The readers of benchmark corpora. File names follow each corpus's own scripts."""

from pathlib import Path

import numpy as np
import pytest
from scipy.io import wavfile

from avflow import MediaError, UsageError, open_audio, open_video
from avflow.corpus.load import load_corpus


def create_files(*names):
    for name in names:
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text("text")


def load_rows(path, **options):
    columns = load_corpus(Path(path), keep_whole_recordings=True, **options).columns
    return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]


def test_voicebank_pairs_noisy_and_clean_files():
    for kind in ("noisy", "clean"):
        create_files(f"vb/{kind}_testset_wav/p232_001.wav")
        create_files(f"vb/{kind}_trainset_28spk_wav/p226_001.wav")
    create_files("vb/testset_txt/p232_001.txt")
    train_row, test_row = load_rows("vb")
    assert (train_row["speaker"], train_row["split"]) == ("p226", "train")
    assert test_row == {
        "id": "p232_001",
        "audio": "noisy_testset_wav/p232_001.wav",
        "target": "clean_testset_wav/p232_001.wav",
        "speaker": "p232",
        "text": "text",
        "split": "test",
    }


@pytest.mark.parametrize("path", ["wsj", "wsj/wav8k/min", "wsj/wav8k/min/tt"])
def test_wsj0_2mix_has_one_row_for_each_mixture(path):
    name = "050a0501_1.7783_442o030z_-1.7783"
    for variant in ("wav8k/min", "wav8k/max", "wav16k/min"):
        for part in ("mix", "s1", "s2"):
            create_files(f"wsj/{variant}/tt/{part}/{name}.wav", f"wsj/{variant}/tr/{part}/a.wav")
    corpus = load_corpus(Path(path))
    (row,) = corpus.get_rows("test")
    assert corpus.ids[row] == name
    for column, part in {"audio": "mix", "source1": "s1", "source2": "s2"}.items():
        expected_path = Path(f"wsj/wav8k/min/tt/{part}/{name}.wav")
        assert expected_path.samefile(corpus.resolve_paths(column)[row])


def test_librimix_reads_mix_clean_unless_another_kind_is_named():
    for split in ("train-100", "test"):
        for part in ("mix_clean", "mix_both", "mix_single", "noise", "s1", "s2", "s3"):
            create_files(f"min/{split}/{part}/{split}.wav")
    create_files("min/metadata/mixture_test_mix_clean.csv")
    test_row, train_row = load_rows("min")
    assert (test_row["audio"], train_row["split"]) == ("test/mix_clean/test.wav", "train-100")
    assert test_row["source3"] == "test/s3/test.wav"
    assert "give that directory" in load_corpus(Path("min")).notes[0]
    (row,) = load_rows("min/test/mix_single")
    assert (row["target"], row["split"]) == ("../s1/test.wav", "test")
    assert "source2" not in row


def test_two_corpora_of_mixtures_are_rejected():
    for corpus_name in ("Libri2Mix", "Libri3Mix"):
        create_files(*(f"all/{corpus_name}/test/{part}/a.wav" for part in ("mix", "s1", "s2")))
    with pytest.raises(UsageError, match="Libri2Mix, Libri3Mix"):
        load_rows("all")


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ("6330311066473698535_00011", "6300370419826092098_00001"),
        ("id04536_j_L-_x9Zab1_00372", "id00017__1tbZ8_ms-E_00005"),
    ],
)
@pytest.mark.parametrize("path", ["av", "av/audio/wav16k/min/tt"])
def test_mouths_are_matched_by_the_mixture_name(first, second, path):
    name = f"{first}_0.53084_{second}_-0.53084"
    create_files(*(f"av/audio/wav16k/min/tt/{part}/{name}.wav" for part in ("mix", "s1", "s2")))
    create_files(f"av/mouths/{first}.npz", f"av/mouths/{second}.npz", "av/mouths/other.npz")
    (row,) = load_rows(path)
    assert Path(path, row["mouth1"]).samefile(f"av/mouths/{first}.npz")
    assert Path(path, row["mouth2"]).samefile(f"av/mouths/{second}.npz")


def test_avse_scene_is_one_row_and_dev_is_the_fallback_test_split():
    for prefix in ("train/scenes/S00001", "dev/scenes/S34526"):
        create_files(*(f"avse/{prefix}_{part}.wav" for part in ("mixed", "target", "interferer")))
        create_files(f"avse/{prefix}_silent.mp4")
    create_files("avse/dev/lips/S34526_silent.mp4")
    create_files("avse/eval/scenes/S50000_mixed.wav", "avse/eval/scenes/S50000_silent.mp4")
    assert load_rows("avse")[1] == {
        "id": "S34526",
        "audio": "dev/scenes/S34526_mixed.wav",
        "target": "dev/scenes/S34526_target.wav",
        "interferer": "dev/scenes/S34526_interferer.wav",
        "video": "dev/scenes/S34526_silent.mp4",
        "speaker": "all",
        "split": "dev",
    }
    assert [row["split"] for row in load_rows("avse", test_fallback=True)] == ["train", "test"]


def test_fourth_avse_challenge_uses_monaural_files():
    parts = "mix mono_mix target target_anechoic target_mono target_mono_anechoic".split()
    create_files("scenes/S1_silent.mp4", *(f"scenes/S1_{part}.wav" for part in parts))
    (row,) = load_rows("scenes", test_fallback=True)
    assert (row["audio"], row["target"]) == ("S1_mono_mix.wav", "S1_target_mono_anechoic.wav")
    assert row["split"] == "test"


def test_open_video_reads_a_segment_of_numpy_frames():
    frames = np.random.default_rng(0).integers(256, size=(50, 8, 6), dtype=np.uint8)
    np.savez_compressed("gray.npz", data=frames)
    np.save("color.npy", np.stack([frames / 255] * 3, axis=-1))
    for name in ("gray.npz", "color.npy"):
        video = open_video(name, 0.4, 1.0)
        assert (video.rate, video.start) == (25, 0)
        assert np.array_equal(video.frames, frames[10:25])


@pytest.mark.parametrize("content", [np.zeros((5, 5)), -np.ones((5, 5, 5)), np.array([{}])])
def test_open_video_rejects_arrays_that_are_not_frames(content):
    np.save("bad.npy", content)
    with pytest.raises(MediaError, match=r"bad\.npy"):
        open_video("bad.npy")


def test_at_source_rate_returns_the_samples_of_a_narrowband_file():
    samples = np.random.default_rng(0).uniform(-1, 1, 8000).astype(np.float32)
    wavfile.write("narrow.wav", 8000, samples)
    wavfile.write("wide.wav", 48000, samples)
    audio = open_audio("narrow.wav")
    assert len(audio) == 16000
    assert np.array_equal(audio.at_source_rate().samples, samples)
    assert open_audio("wide.wav").at_source_rate().rate == 16000
