"""Load a Whisper model for faster-whisper, converting it on first use."""

import hashlib
import tempfile
from pathlib import Path
from typing import Any

from platformdirs import user_cache_path

from avflow import AvflowError, Pretrained, per_process

from .conversion import WEIGHTS_FILE, convert_model

CTRANSLATE2_WEIGHTS_FILE = "model.bin"
MODEL_FILE_PATTERNS = (
    "*.json",
    "*.txt",
    WEIGHTS_FILE,
    "model-*.safetensors",
    CTRANSLATE2_WEIGHTS_FILE,
)
# Increment it when `convert_model` writes different files.
CONVERSION_VERSION = 1


@per_process
def load_model(model: Pretrained, device: str, thread_count: int) -> Any:
    """Return a `faster_whisper.WhisperModel`.

    Raises:
        AvflowError: If `model` is not Whisper, in the layout of transformers or of CTranslate2.
    """
    from faster_whisper import WhisperModel

    try:
        directory = _prepare_directory(model.pin_revision())
        # Without this file, faster-whisper would download another model's tokenizer.
        (directory / "tokenizer.json").stat()
        return WhisperModel(
            str(directory),
            device="cuda" if device.startswith("cuda") else "cpu",
            compute_type="int8",
            cpu_threads=thread_count,
        )
    except (OSError, ValueError, KeyError, RuntimeError) as error:
        reason = f"it has no {error}" if isinstance(error, KeyError) else str(error)
        raise AvflowError(f"{model.source}: cannot load it as a Whisper model: {reason}") from error


def _prepare_directory(model: Pretrained) -> Path:
    """Return a directory with `model` in CTranslate2's layout: its own, or a cached conversion."""
    if isinstance(model.source, Path) and (model.source / CTRANSLATE2_WEIGHTS_FILE).exists():
        return model.source
    cache_directory = user_cache_path("avflow", appauthor=False) / "whisper"
    output_directory = cache_directory / _compute_model_digest(model)
    if output_directory.exists():
        return output_directory
    source_directory = model.path(*MODEL_FILE_PATTERNS)
    if (source_directory / CTRANSLATE2_WEIGHTS_FILE).exists():
        return source_directory

    cache_directory.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=cache_directory) as temporary_directory:
        staging_directory = Path(temporary_directory, "model")
        staging_directory.mkdir()
        convert_model(source_directory, staging_directory)
        try:
            staging_directory.rename(output_directory)
        except OSError:
            # Another worker may have finished the same conversion first.
            if not output_directory.exists():
                raise
    return output_directory


def _compute_model_digest(model: Pretrained) -> str:
    """Return a digest of a hub model's pinned name, or of a directory's content."""
    digest = hashlib.sha256(f"{CONVERSION_VERSION}".encode())
    if not isinstance(model.source, Path):
        digest.update(model.source.encode())
        return digest.hexdigest()[:32]
    for pattern in MODEL_FILE_PATTERNS:
        for path in sorted(model.source.glob(pattern)):
            with path.open("rb") as file:
                digest.update(path.name.encode() + hashlib.file_digest(file, "sha256").digest())
    return digest.hexdigest()[:32]
