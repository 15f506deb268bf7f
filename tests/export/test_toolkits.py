"""Exports, as Kaldi's WAV reader, `sort`, Lhotse, SentencePiece, SciPy and OpenCV read them."""

import os
import shutil
import subprocess
from pathlib import Path

import cv2
import numpy as np
import pytest
import sentencepiece
from hypothesis import given
from hypothesis import strategies as st
from scipy.io import wavfile

import avflow
from avflow.corpus.load import load_corpus
from avflow.export.toolkits import kaldi
from avflow.export.toolkits.utterances import ExportedUtterance

SAMPLE_RATE = 16000
TRACK_CHANNELS = {"a": "", "b": "1:0", "c": "1:1"}


def write_tone(path, *frequencies, dtype=np.int16, sample_rate=SAMPLE_RATE):
    """Write one second, with a channel for each frequency."""
    times = np.arange(sample_rate)[:, None] / sample_rate
    amplitude = 0.3 * (1 if dtype == np.float32 else np.iinfo(dtype).max)
    samples = amplitude * np.sin(2 * np.pi * times * frequencies)
    wavfile.write(path, sample_rate, samples.astype(dtype))


def find_peak_frequency(samples):
    return round(np.abs(np.fft.rfft(samples)).argmax() * SAMPLE_RATE / len(samples))


def read_table(path):
    return dict(line.partition(" ")[::2] for line in Path(path).read_text().splitlines())


def read_with_kaldi(entry):
    kaldi_io = pytest.importorskip("kaldi_native_io", reason="it needs the 'test-all' extra")
    wave = kaldi_io.read_wave(entry)
    assert wave.sample_freq == SAMPLE_RATE
    (samples,) = wave.data.numpy().copy()
    return samples


@pytest.fixture
def export(cli):
    def run_export(toolkit, *options, corpus="m.csv"):
        result = cli("export", corpus, "-o", "out", "--format", toolkit, *options)
        assert result.code == 0, result.err
        return result

    return run_export


@pytest.fixture
def two_tracks(ffmpeg, write):
    """A manifest whose rows select 220 Hz, 660 Hz and 880 Hz from one file."""
    write_tone("first.wav", 220)
    write_tone("second.wav", 660, 880)
    ffmpeg(*"-i first.wav -i second.wav -map 0 -map 1 -c:a flac two.mkv".split())
    rows = [f"{name},test,two.mkv,{channel},0.5" for name, channel in TRACK_CHANNELS.items()]
    write("m.csv", "\n".join(["id,split,audio,channel,end", *rows]))
    return [220, 660, 880]


def test_kaldi_reads_every_sample_format(export, write, ffmpeg):
    write_tone("0.wav", 300)
    write_tone("1.wav", 400, dtype=np.float32)
    write_tone("2.wav", 500, dtype=np.int32)
    write_tone("3.wav", 600, 600, sample_rate=44100)
    ffmpeg(*"-i 0.wav -c:a pcm_mulaw 4.wav -f flac 5.wav".split())
    write("m.csv", "split,audio\n" + "".join(f"test,{index}.wav\n" for index in range(6)))
    export("kaldi")
    entries = list(read_table("out/test/wav.scp").values())
    assert entries[0] == str(Path("0.wav").absolute())
    frequencies = [find_peak_frequency(read_with_kaldi(entry)) for entry in entries]
    assert frequencies == [300, 400, 500, 600, 300, 300]


def test_kaldi_reads_selected_track_and_channel(export, two_tracks):
    export("kaldi")
    entries = read_table("out/test/wav.scp")
    recording_ids = [segment.split()[0] for segment in read_table("out/test/segments").values()]
    assert [find_peak_frequency(read_with_kaldi(entries[i])) for i in recording_ids] == two_tracks


def test_lhotse_reads_selected_track_and_channel(export, two_tracks):
    lhotse = pytest.importorskip("lhotse", reason="it needs the 'test-all' extra")
    export("lhotse")
    recordings = lhotse.load_manifest("out/recordings_test.jsonl.gz")
    frequencies = []
    for supervision in lhotse.load_manifest("out/supervisions_test.jsonl.gz"):
        (samples,) = recordings[supervision.recording_id].load_audio(supervision.channel)
        frequencies.append(find_peak_frequency(samples))
    assert frequencies == two_tracks


@pytest.mark.parametrize("toolkit", ["kaldi", "lhotse"])
def test_exported_tracks_are_read_back(export, two_tracks, toolkit):
    export(toolkit)
    assert load_corpus("out").columns["channel"] == ["0:", "1:0", "1:1"]


@pytest.mark.parametrize(("suffix", "codec"), [("mkv", "flac"), ("ts", "mp2")])
def test_kaldi_reads_late_audio_on_timeline_of_video(export, write, ffmpeg, suffix, codec):
    write_tone("a.wav", 300, sample_rate=44100)
    video_input = "-f lavfi -i color=s=32x32:r=25:d=2"
    ffmpeg(*f"{video_input} -itsoffset 0.5 -i a.wav -c:a {codec} late.{suffix}".split())
    write("m.csv", f"split,video\ntest,late.{suffix}")
    export("kaldi")
    (entry,) = read_table("out/test/wav.scp").values()
    onset_index = np.argmax(read_with_kaldi(entry) > 5000)
    assert onset_index / SAMPLE_RATE == pytest.approx(0.5, abs=0.005)
    assert load_corpus("out").resolve_paths("audio") == [str(Path(f"late.{suffix}").absolute())]


def test_kaldi_reads_shell_syntax_in_file_name_literally(export, write, ffmpeg):
    name = "a'; touch created; $(touch created) |"
    write_tone(name, 300)
    write("m.csv", f"id,split,audio\na,test,{name}")
    export("kaldi")
    (entry,) = read_table("out/test/wav.scp").values()
    assert find_peak_frequency(read_with_kaldi(entry)) == 300
    assert not Path("created").exists()
    assert load_corpus("out").resolve_paths("audio") == [str(Path(name).absolute())]


def test_video_path_that_is_a_pipe_is_rejected(cli, write):
    write_tone("a.wav", 300)
    write("m.csv", "id,split,audio,video\na,test,a.wav,x; touch created |")
    result = cli("export", "m.csv", "-o", "out", "--format=kaldi")
    assert (result.code, "must not end with '|'" in result.err) == (2, True)


def test_ambiguous_speakers_keep_all_rows_in_order_of_sort(export, write):
    write_tone("a.wav", 300)
    rows = ["u1,Ann", "u2,Ann Lee", "Ann-1,Jo", "1,Jo-Ann", "a b,Zoë", "a=20b,Zoë", "u3,"]
    write("m.csv", "id,speaker,split,audio\n" + "".join(f"{row},test,a.wav\n" for row in rows))
    export("kaldi")
    assert len(read_table("out/test/utt2spk")) == len(rows)
    assert len(read_table("out/test/spk2utt")) == len(rows) - 1
    checks = [("-k2", "utt2spk"), *(("-uk1,1", path.name) for path in Path("out/test").iterdir())]
    for key_option, name in checks:
        command = ["sort", "-c", key_option, f"out/test/{name}"]
        subprocess.run(command, env=os.environ | {"LC_ALL": "C"}, check=True)


NAMES = st.text("a-=+ 2D0é\xa0", min_size=1, max_size=3)


@given(st.dictionaries(NAMES, NAMES, min_size=1, max_size=12))
def test_any_names_become_unique_tokens_that_sort_by_speaker(speakers_by_id):
    utterances = [
        ExportedUtterance(item_id, speaker, "", None, "", 0, 1, None)
        for item_id, speaker in speakers_by_id.items()
    ]
    lines = [" ".join(name) for name in kaldi._assign_names(utterances).values()]
    ids, speakers = zip(*(line.split() for line in sorted(lines, key=str.encode)), strict=True)
    assert len(set(ids)) == len(speakers_by_id)
    assert len(set(speakers)) == len(set(speakers_by_id.values()))
    assert list(speakers) == sorted(speakers, key=str.encode)


def test_export_removes_own_stale_files(export, write):
    write_tone("a.wav", 300)
    write_tone("b.wav", 400)
    write("m.csv", "id,split,audio,end\na,train,a.wav,0.5\nb,dev,b.wav,")
    export("kaldi")
    write("out/train/notes.txt", "not an output")
    write("m.csv", "id,split,audio\na,train,a.wav")
    export("kaldi")
    assert not Path("out/train/segments").exists()
    assert not Path("out/dev").exists()
    assert Path("out/train/notes.txt").exists()


def test_overwrite_replaces_segments_of_another_corpus(export, write):
    write_tone("a.wav", 300)
    write("earlier.csv", "id,split,audio,end\nold,train,a.wav,0.5")
    export("kaldi", corpus="earlier.csv")
    write("m.csv", "id,split,audio\nnew,train,a.wav")
    export("kaldi", "--overwrite")
    assert read_table("out/train/segments") == {"all-new": "all-new 0.000 1.000"}


def test_assigned_splits_are_reported_and_keep_copies_together(export):
    Path("data").mkdir()
    rng = np.random.default_rng(0)
    for index in range(12):
        noise = rng.normal(0, 3000, 2 * SAMPLE_RATE).astype(np.int16)
        wavfile.write(f"data/{index}_a.wav", SAMPLE_RATE, noise)
        shutil.copy(f"data/{index}_a.wav", f"data/{index}_b.wav")
        wavfile.write(f"data/{index}_c.wav", SAMPLE_RATE, noise[1280:] // 2)

    def group_splits(corpus):
        splits = {}
        for path, split in zip(corpus.columns["audio"], corpus.columns["split"], strict=True):
            splits.setdefault(Path(path).name.partition("_")[0], set()).add(split)
        return list(splits.values())

    assert max(map(len, group_splits(load_corpus("data")))) > 1
    assert "avflow assigned them" in export("lhotse", corpus="data").err
    exported = load_corpus("out")
    assert len(exported) == 36
    assert max(map(len, group_splits(exported))) == 1
    with pytest.warns(UserWarning, match="avflow assigned them|changed split") as warnings:
        avflow.export_corpus("data", "python", "kaldi")
    assert "avflow assigned them" in str(warnings[-1].message)


@pytest.fixture
def write_mouth_corpus(write, ffmpeg):
    def write_corpus(rows, video_options=""):
        """Each row is `id,speaker,split,text`."""
        ffmpeg(*f"-f lavfi -i testsrc=s=96x96:r=25:d=1 {video_options} mouth.mp4".split())
        lines = ["id,speaker,split,text,audio,video"]
        for index, row in enumerate(rows):
            write_tone(f"{index}.wav", 200 + index)
            # A `free` box makes each file distinct, so that none is a copy.
            free_box = b"\0\0\0\x09free" + bytes([index])
            Path(f"{index}.mp4").write_bytes(Path("mouth.mp4").read_bytes() + free_box)
            lines.append(f"{row},{index}.wav,{index}.mp4")
        write("m.csv", "\n".join(lines))

    return write_corpus


def read_avhubert_rows(split):
    return [line.split("\t") for line in Path(f"out/{split}.tsv").read_text().splitlines()[1:]]


def test_avhubert_gets_dictionary_and_valid_split_from_training_data(export, write_mouth_corpus):
    rows = [f"u{index},s{index // 2},trainval,HELLO WORLD {index % 2}" for index in range(20)]
    write_mouth_corpus([*rows, "t,t,test,QUIZ"])
    assert "2 of its 20 training utterances" in export("avhubert").err
    train_ids, valid_ids, test_ids = (
        [row[0] for row in read_avhubert_rows(split)] for split in ("train", "valid", "test")
    )
    assert (len(train_ids), test_ids) == (18, ["t"])
    assert len({int(item_id[1:]) // 2 for item_id in valid_ids}) == 1

    tokenizer = sentencepiece.SentencePieceProcessor(model_file="out/spm_unigram.model")
    symbols = ["<s>", "<pad>", "</s>", "<unk>", *read_table("out/dict.wrd.txt")]
    for line in Path("out/valid.wrd").read_text().splitlines():
        pieces = tokenizer.encode(line, out_type=str)
        assert list(map(symbols.index, pieces)) == tokenizer.encode(line)
    assert not any("q" in symbol for symbol in symbols)


def test_avhubert_gets_mono_pcm16_audio_and_decoded_frame_count(export, write_mouth_corpus):
    write_mouth_corpus(["a,s,test,X", "b,s,test,X"], "-vf select=not(eq(n\\,5)) -fps_mode vfr")
    write_tone("0.wav", 300, 300)
    write_tone("1.wav", 300, dtype=np.float32, sample_rate=48000)
    messages = export("avhubert").err
    assert "dict.wrd.txt is not written" in messages
    assert "valid.tsv is not written" in messages
    rows = read_avhubert_rows("test")
    assert len(rows) == 2
    for _, video_path, audio_path, frame_count, sample_count in rows:
        sample_rate, samples = wavfile.read(audio_path)
        assert (sample_rate, samples.dtype) == (SAMPLE_RATE, np.int16)
        assert samples.shape == (int(sample_count),)
        assert find_peak_frequency(samples) == 300
        capture = cv2.VideoCapture(video_path)
        assert int(frame_count) == len(list(iter(capture.grab, False))) == 24


def test_avhubert_export_rejects_other_frame_rate(cli, write_mouth_corpus):
    write_mouth_corpus(["a,s,test,X"], "-r 30")
    result = cli("export", "m.csv", "-o", "out", "--format=avhubert")
    assert (result.code, "25 fps, got 30 frames" in result.err) == (2, True)
