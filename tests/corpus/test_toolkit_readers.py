"""Kaldi's and Lhotse's manifests: commands, channels and transforms."""

from pathlib import Path

import numpy as np
import pytest
from scipy.io import wavfile

import avflow
from avflow import UsageError
from avflow.corpus.load import load_corpus

SAMPLE_RATE = 16000


@pytest.mark.parametrize(
    ("command", "channel"),
    [
        ("sox a.x -t wav -", ""),
        ("/usr/bin/sox -q -t sph a.x -r 16000 -b 16 -c 1 -e signed -t wav - 2>/dev/null", ""),
        ("sox a.x -t wav - remix 2 rate -h 16k dither", "1"),
        ("flac -c -d -s a.x", ""),
        ("flac -cds a.x | sox -t wav - -t wav - remix 1", "0"),
        ("cat a.x|sox - -t wav - channels 1", ""),
        ("sph2pipe -f wav -p -c 2 a.x", "1"),
        ("sph2pipe a.x -f wav -c 1 -p | ffmpeg -threads 1 -i pipe:0 -f wav -threads 1 pipe:1", "0"),
        ("ffmpeg -v 8 -i a.x -f wav -acodec pcm_s16le -", ""),
        ("ffmpeg -i a.x -map 0:a:1 -f wav -", "1:"),
        ("ffmpeg -i a.x -map 0:a:2 -af 'pan=mono|c0=c1' -ac 1 -f wav -", "2:1"),
        ("ffmpeg -threads 1 -i a.x -ar 16000 -map_channel 0.0.1  -f wav -threads 1 pipe:1", "0:1"),
    ],
)
def test_conversion_command_gives_its_file_track_and_channel(write, command, channel):
    path = write("a.x", "x")
    write("test/wav.scp", f"r {command} |")
    corpus = load_corpus("test")
    assert corpus.resolve_paths("audio") == [str(path)]
    assert corpus.get_channel(0) == channel


@pytest.mark.parametrize(
    ("command", "reason"),
    [
        ("sox a.wav -t wav - speed 0.9", "speed 0.9"),
        ("sox a.wav -t wav - rate 8000 reverb", "reverb"),
        ("sox -v 2 a.wav -t wav -", "-v"),
        ("sox -r 8000 a.wav -t wav -", "-r"),
        ("sox a.wav b.wav -t wav -", "b.wav"),
        ("sox a.wav -t wav - remix 1,2v0.5", "remix"),
        ("sox a.wav -t wav - ; touch created", ";"),
        ("sox $(touch created) -t wav -", r"\("),
        ("cat a.wav > created", ">"),
        ("cat a.wav | tee created", "tee"),
        ("cat a.wav | cat b.wav", "standard input"),
        ("cat 'a.wav", "quotation"),
        ("flac -cd --skip=100 a.flac", "--skip"),
        ("sph2pipe -t 1:2 a.sph", "-t"),
        ("ffmpeg -ss 1 -i a.mp4 -f wav -", "-ss"),
        ("ffmpeg -i a.mp4 -filter:a volume=2 -f wav -", "volume"),
        ("ffmpeg -i a.mp4 -map 0:2 -f wav -", "0:a:TRACK"),
        ("ffmpeg -i a.mp4 -i b.mp4 -f wav -", "-i"),
        ("", "empty"),
    ],
)
def test_other_command_is_rejected_with_its_argument(write, command, reason):
    write("test/wav.scp", f"r {command} |")
    with pytest.raises(UsageError, match=f"commands are not run.*{reason}"):
        load_corpus("test")
    assert not Path("created").exists()


def test_channel_of_segment_indexes_output_of_entry(write):
    entries = ["r a.wav", "s sox a.wav -t wav - remix 2 |", "t sox a.wav -c 1 -t wav - |"]
    write("test/wav.scp", "\n".join(entries))
    write("test/segments", "a r 0 1 0\nb r 0 -1.0 1\nc r 0 1\nd s 0 1 0\ne t 0 1 0")
    corpus = load_corpus("test")
    assert list(map(corpus.get_channel, range(5))) == ["0", "1", "", "1", ""]
    assert corpus.get_span(1) == (0, None)
    write("test/segments", "a s 0 1 1")
    with pytest.raises(UsageError, match="must be 0, got 1"):
        load_corpus("test")


@pytest.fixture
def lhotse_cuts():
    """A cut of 3 s, whose supervision covers a tone from 1 s to 2 s."""
    lhotse = pytest.importorskip("lhotse", reason="it needs the 'test-all' extra")
    tone = 10000 * np.sin(np.arange(SAMPLE_RATE) * 0.2)
    wavfile.write("a.wav", SAMPLE_RATE, np.pad(tone, SAMPLE_RATE).astype(np.int16))
    cut = lhotse.Recording.from_file("a.wav").to_cut()
    cut.supervisions = [lhotse.SupervisionSegment("u", "a", start=1, duration=1)]
    return lhotse.CutSet([cut])


@pytest.mark.parametrize("manifest_name", ["cuts_test.jsonl", "recordings_test.jsonl"])
def test_lhotse_speed_transforms_are_converted_to_source_times(lhotse_cuts, manifest_name):
    cuts = lhotse_cuts.perturb_speed(0.9).resample(8000).perturb_tempo(1.25).to_eager()
    cuts.to_file("cuts_test.jsonl")
    recordings, supervisions, _ = cuts.decompose()
    recordings.to_file("recordings_test.jsonl")
    supervisions.to_file("supervisions_test.jsonl")
    corpus = load_corpus(manifest_name)
    assert corpus.get_span(0) == pytest.approx((1, 2), abs=1e-3)
    assert "original speed" in corpus.notes[0]


def test_lhotse_transform_that_changes_audio_is_rejected(lhotse_cuts):
    recordings, _, _ = lhotse_cuts.perturb_volume(2).decompose()
    recordings.to_file("recordings_test.jsonl")
    with pytest.raises(UsageError, match="transform 'Volume'"):
        load_corpus("recordings_test.jsonl")


def test_kaldi_directory_from_lhotse_is_read(lhotse_cuts, ffmpeg):
    import lhotse

    ffmpeg("-i", "a.wav", "-af", "pan=stereo|c1=c0", "a.flac")
    recordings = lhotse.RecordingSet.from_recordings([lhotse.Recording.from_file("a.flac")])
    supervision = lhotse.SupervisionSegment("u", "a", 1, 1, channel=1, text="x", speaker="s")
    lhotse.kaldi.export_to_kaldi(recordings, lhotse.SupervisionSet([supervision]), "test")
    corpus = load_corpus("test")
    track, channel = map(int, corpus.get_channel(0).split(":"))
    (path,) = corpus.resolve_paths("audio")
    audio = avflow.open_audio(path, *corpus.get_span(0), channel=channel, track=track)
    assert np.allclose(audio.samples, recordings["a"].load_audio(1, 1, 1)[0], atol=1e-4)


@pytest.mark.parametrize("talk_id", ["test-abcdef", "val6abcdefg", "dev_1234567", "Train9ABCDE"])
@pytest.mark.parametrize("directory", ["lrs3", "lrs3/trainval"])
def test_lrs3_talk_id_is_not_a_split(write, directory, talk_id):
    for name in (talk_id, "0Fi83BHQsMA"):
        write(f"lrs3/trainval/{name}/1.mp4", name)
        write(f"lrs3/trainval/{name}/1.txt", "Text:  A")
    assert load_corpus(directory).columns["split"] == ["trainval", "trainval"]


@pytest.mark.parametrize("directory", ["vox", "vox/id00012"])
def test_voxceleb_without_split_directories_gets_assigned_splits(write, directory):
    for video_id in ("test-abcdef", "dev_1234567"):
        write(f"vox/id00012/{video_id}/1.mp4", video_id)
    assert load_corpus(directory, keep_whole_recordings=True).has_assigned_splits
