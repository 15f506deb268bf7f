"""Write the synthetic corpus and the synthetic conversation."""

from pathlib import Path
from typing import Any

import av
import numpy as np

from ..media.audio_encoder import create_audio_frame
from ..storage.inputs import InputFiles
from ..storage.output_manifest import Command
from ..storage.outputs import OutputDirectory, OutputFile
from ..types.labels import Labels, Segment
from ..types.signals import Array, Seconds
from . import face, voice

CLIP_DURATION: Seconds = 2.6
TURN_DURATION: Seconds = 3.6
# The time unit of GRID's `.align` files.
ALIGNMENT_TICKS_PER_SECOND = 25000
# The f0 scale of the left and of the right speaker.
SPEAKER_F0_SCALES = (1.0, 1.7)


def write_corpus(
    directory: Path, train: int = 32, dev: int = 3, test: int = 6, *, overwrite: bool = False
) -> Path:
    """Write clips, word alignments and a manifest, and return the manifest's path.

    The output is deterministic.

    Args:
        directory: The output directory.
        train: The number of clips in the split `train`.
        dev: The number of clips in the split `dev`.
        test: The number of clips in the split `test`.
        overwrite: Also replace files that the demo did not write.
    """
    rows = ["id,speaker,split,video,alignment"]
    splits = ["train"] * train + ["dev"] * dev + ["test"] * test
    output = OutputDirectory(directory, Command("demo"), InputFiles(), overwrite=overwrite)
    with output.write_files() as staging:
        for index, split in enumerate(splits):
            name = f"synthetic{index:02d}"
            rng = np.random.default_rng(index)
            words, phones = voice.generate_sentence(rng, CLIP_DURATION)
            write_clip(staging.add_file(f"{name}.mkv"), rng, phones)
            staging.add_file(f"{name}.align").write_text(_format_alignment(words))
            rows.append(f"{name},synthetic,{split},{name}.mkv,{name}.align")
        staging.add_file("manifest.csv").write_text("\n".join(rows) + "\n")
    return directory / "manifest.csv"


def _format_alignment(words: Labels) -> str:
    ticks = ALIGNMENT_TICKS_PER_SECOND
    lines = [f"{round(start * ticks)} {round(end * ticks)} {word}\n" for word, start, end in words]
    return "".join(lines)


def write_clip(path: Path, rng: np.random.Generator, phones: Labels) -> None:
    """Write a Matroska file of one face that speaks `phones`."""
    frames = np.array(list(face.render_frames(rng, phones)))
    _write_matroska(path, frames, voice.synthesize_speech(rng, phones))


def write_conversation(path: Path, *, overwrite: bool = False) -> None:
    """Write a Matroska file in which two faces take two turns each, in white noise."""
    rng = np.random.default_rng(0)
    silence = Labels([Segment("sil", 0, TURN_DURATION)])
    turn_frames = []
    turn_samples = []
    for speaker_index in (0, 1, 0, 1):
        _, phones = voice.generate_sentence(rng, TURN_DURATION)
        speaker = list(face.render_frames(rng, phones))
        listener = list(face.render_frames(rng, silence))
        panels = (speaker, listener) if speaker_index == 0 else (listener, speaker)
        turn_frames.append(np.dstack(panels))
        turn_samples.append(voice.synthesize_speech(rng, phones, SPEAKER_F0_SCALES[speaker_index]))
    speech = np.concatenate(turn_samples)
    mixture = speech + rng.normal(0, 0.015, len(speech))
    output = OutputFile(path, Command("demo"), InputFiles(), overwrite=overwrite)
    with output.write_file() as temporary_path:
        _write_matroska(temporary_path, np.concatenate(turn_frames), mixture)


def _write_matroska(path: Path, frames: Array, samples: Array) -> None:
    """Encode (time, height, width) `frames` and (time,) `samples`, reproducibly."""
    path.parent.mkdir(parents=True, exist_ok=True)
    container_options = {"fflags": "+bitexact"}
    with av.open(f"file:{path}", "w", "matroska", container_options=container_options) as container:
        video: Any = container.add_stream("mpeg4", rate=face.FRAME_RATE, options={"qmax": "3"})
        video.cctx.height, video.cctx.width = frames[0].shape
        video.cctx.thread_count = 1
        audio: Any = container.add_stream("flac", rate=voice.SAMPLE_RATE, layout="mono")
        for image in frames:
            container.mux(video.encode(av.VideoFrame.from_ndarray(image, format="gray")))
        audio_frame = create_audio_frame(samples[None], "mono", voice.SAMPLE_RATE)
        audio_frame.pts = 0
        container.mux([*video.encode(None), *audio.encode(audio_frame), *audio.encode(None)])
