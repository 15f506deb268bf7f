"""AV-HuBERT's manifests, dictionary and tokenizer."""

import io
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from ...execution.worker_pool import estimate_read_bytes
from ...media.audio_reader import read_mono_audio
from ...media.container import decode_frames, find_default_stream, open_container
from ...media.timeline import read_timeline
from ...storage.files import escape_file_name
from ...storage.outputs import OutputDirectory
from ...support.errors import MediaError, UsageError
from .utterances import (
    PCM16_SAMPLE_BYTES,
    ComputedFile,
    ExportedUtterance,
    ExportRequest,
    ManifestFiles,
    encode_lines,
)

SAMPLE_RATE = 16000
FRAME_RATE = 25
FRAME_RATE_TOLERANCE = 0.02
# The first line of a manifest is the directory that its paths are relative to.
ROOT_DIRECTORY = "/"
DICTIONARY_NAME = "dict.wrd.txt"
TOKENIZER_NAME = "spm_unigram.model"
VOCABULARY_SIZE = 1000
# fairseq adds these symbols to a dictionary itself, in this order.
SPECIAL_PIECE_IDS: dict[str, Any] = {"bos_id": 0, "pad_id": 1, "eos_id": 2, "unk_id": 3}
PREPARE_ADVICE = "export what 'avflow run prepare' writes"


def build_files(request: ExportRequest) -> ManifestFiles:
    """Return `SPLIT.tsv` and `SPLIT.wrd`, where `dev` is named `valid`, and the dictionary."""
    files: ManifestFiles = {}
    for split, utterances in request.splits.items():
        lines = [ROOT_DIRECTORY]
        size_bytes = estimate_read_bytes(utterance.video_path for utterance in utterances)
        probes = request.workers.map_batches(_probe_utterances, utterances, size_bytes)
        for utterance, (frame_count, is_readable) in zip(utterances, probes, strict=True):
            audio_path, sample_count = utterance.recording.path, utterance.recording.sample_count
            if not is_readable:
                audio_path, sample_count = _add_audio(utterance, request.output_directory, files)
            fields = (utterance.id, utterance.video_path, audio_path, frame_count, sample_count)
            lines.append("\t".join(map(str, fields)))
        stem = "valid" if split == "dev" else split
        files[f"{stem}.tsv"] = encode_lines(lines)
        files[f"{stem}.wrd"] = encode_lines(utterance.text.lower() for utterance in utterances)

    if "valid.tsv" not in files:
        request.on_note(
            "valid.tsv is not written, because there is no dev split and too little training "
            "data to hold one out; AV-HuBERT needs it for training"
        )
    transcripts = [item.text.lower() for item in request.splits.get("train", ()) if item.text]
    if transcripts:
        files |= _build_dictionary(transcripts)
    else:
        request.on_note(
            f"{DICTIONARY_NAME} is not written, because no training utterance has a transcript; "
            "AV-HuBERT needs it for fine-tuning"
        )
    return files


def _probe_utterances(utterances: Sequence[ExportedUtterance]) -> Iterator[tuple[int, bool]]:
    """Yield the frame count of each, and whether AV-HuBERT can read its audio file."""
    for utterance in utterances:
        utterance.require_single_line_names()
        frame_count = _count_video_frames(utterance)
        recording = utterance.recording
        # AV-HuBERT's loader truncates an audio path at its first colon.
        yield frame_count, ":" not in recording.path and recording.is_mono_pcm16_wav(SAMPLE_RATE)


def _count_video_frames(utterance: ExportedUtterance) -> int:
    """Decode the video, as AV-HuBERT does. It pairs each frame with 40 ms of audio."""
    if not (utterance.has_separate_video and utterance.is_whole_recording):
        raise UsageError(
            f"{utterance.id}: AV-HuBERT needs a mouth video and an audio file for each "
            f"utterance; {PREPARE_ADVICE}"
        )
    path = Path(utterance.video_path)
    time_range = read_timeline(path).streams.get("video")
    if time_range is None:
        raise MediaError(f"{path}: the file has no video stream")
    with open_container(path) as container:
        frames = decode_frames(container, find_default_stream(container, "video"))
        frame_count = sum(1 for _ in frames)
    expected_count = time_range.duration * FRAME_RATE
    if abs(frame_count - expected_count) > 1 + FRAME_RATE_TOLERANCE * expected_count:
        raise UsageError(
            f"{utterance.id}: AV-HuBERT needs a frame rate of {FRAME_RATE} fps, got "
            f"{frame_count} frames in {time_range.duration:.2f} s; {PREPARE_ADVICE}"
        )
    return frame_count


def _add_audio(
    utterance: ExportedUtterance, directory: OutputDirectory, files: ManifestFiles
) -> tuple[str, int]:
    """Add a conversion of the audio to `files`, and return its path and its sample count."""
    name = f"audio/{escape_file_name(utterance.id)}.wav"
    path = f"{directory.storage.root}/{name}"
    if ":" in path:
        raise UsageError(
            f"{utterance.id}: its audio must be converted to a mono 16-bit WAV at 16 kHz, so the "
            f"output must be a local path without a colon, got '{directory.directory}'"
        )
    sample_count = round(utterance.recording.duration * SAMPLE_RATE)
    convert = partial(_convert_audio, utterance, sample_count)
    files[name] = ComputedFile(convert, sample_count * PCM16_SAMPLE_BYTES)
    return path, sample_count


def _convert_audio(utterance: ExportedUtterance, sample_count: int) -> bytes:
    from scipy.io import wavfile

    recording = utterance.recording
    audio = read_mono_audio(
        Path(recording.path), SAMPLE_RATE, channel=utterance.channel, track=recording.track
    )
    samples = audio.samples[:sample_count]
    samples = np.pad(samples, (0, sample_count - len(samples)))
    samples = samples / max(1, np.abs(samples).max())
    buffer = io.BytesIO()
    wavfile.write(buffer, SAMPLE_RATE, np.round(samples * np.iinfo(np.int16).max).astype(np.int16))
    return buffer.getvalue()


def _build_dictionary(transcripts: list[str]) -> ManifestFiles:
    """Train a SentencePiece unigram model, and list its pieces in fairseq's format."""
    import sentencepiece

    character_count = len({character for text in transcripts for character in text})
    model = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(transcripts),
        model_writer=model,
        model_type="unigram",
        # Every character needs a piece, and Chinese has more than `VOCABULARY_SIZE` of them.
        vocab_size=max(VOCABULARY_SIZE, 2 * character_count),
        hard_vocab_limit=False,
        character_coverage=1.0,
        max_sentence_length=1 << 20,
        num_threads=1,
        minloglevel=2,
        **SPECIAL_PIECE_IDS,
    )
    tokenizer = sentencepiece.SentencePieceProcessor(model_proto=model.getvalue())
    piece_ids = range(len(SPECIAL_PIECE_IDS), tokenizer.get_piece_size())
    lines = [f"{tokenizer.id_to_piece(piece_id)} 1" for piece_id in piece_ids]
    return {DICTIONARY_NAME: encode_lines(lines), TOKENIZER_NAME: model.getvalue()}
