"""Read another toolkit's outputs from a directory, as if they were computed by a node."""

import os
import re
from pathlib import Path, PurePosixPath

from avflow import Audio, AvflowError, node, open_audio

AUDIO_SUFFIXES = (".flac", ".m4a", ".mkv", ".mp3", ".mp4", ".ogg", ".opus", ".wav")
# Some toolkits save the mixture and the references beside the estimates.
ESTIMATE_PATTERN = re.compile(r"(?<![a-z])(est|estimate|estimated|hat)(?![a-z])")
MIXTURE_PATTERN = re.compile(r"(?<![a-z])(mix|mixture)(?![a-z])")


@node(stage="separator")
def precomputed(utterance_id: str, file_name: str = "", *, directory: Path) -> Audio:
    """Read the file below `directory` that is named after the utterance or its input file.

    The name may have a suffix, as in `p232_001_enhanced.wav`.

    directory: another system's output files, at any depth.
    """
    (path,) = _find_estimates(directory, utterance_id, file_name, expected_count=1)
    return open_audio(path).at_source_rate()


@node(stage="source_separator")
def precomputed_sources(
    utterance_id: str, file_name: str = "", source_count: int = 2, *, directory: Path
) -> list[Audio]:
    """Read a mixture's estimates: `s1/NAME.wav`, `NAME_s1.wav` or `NAME/s1.wav`.

    directory: another system's output files, at any depth.
    """
    paths = _find_estimates(directory, utterance_id, file_name, source_count)
    return [open_audio(path).at_source_rate() for path in paths]


def _find_estimates(
    directory: Path, utterance_id: str, file_name: str, expected_count: int
) -> list[Path]:
    """Return the sorted files of the first naming rule that matches any.

    Raises:
        AvflowError: If that is not `expected_count` files.
    """
    names = [utterance_id, PurePosixPath(utterance_id).name]
    if file_name:
        names.append(PurePosixPath(file_name).stem)
    stems = _list_audio_files(directory, names)
    exact_patterns = [rf"(^|/){re.escape(name)}$" for name in names]
    suffixed_patterns = [rf"(^|/){re.escape(name)}[_./-]" for name in names]

    matches: list[str] = []
    for pattern in (*exact_patterns, *suffixed_patterns):
        matches = sorted(path for path, stem in stems.items() if re.search(pattern, stem))
        if matches:
            break
    if len(matches) > expected_count:
        estimates = list(filter(ESTIMATE_PATTERN.search, matches))
        matches = estimates or [path for path in matches if not MIXTURE_PATTERN.search(path)]
    if len(matches) != expected_count:
        raise AvflowError(
            f"{directory}: expected {expected_count} audio file(s) named after '{utterance_id}', "
            f"got {', '.join(matches) or 'none'}"
        )
    return [directory / path for path in matches]


def _list_audio_files(directory: Path, names: list[str]) -> dict[str, str]:
    """Map each relative path that contains one of `names` to itself without its suffix."""
    name_pattern = re.compile("|".join(map(re.escape, names)))
    stems = {}
    for parent, _, file_names in os.walk(directory, followlinks=True):
        prefix = f"{Path(parent).relative_to(directory).as_posix()}/".removeprefix("./")
        for file_name in file_names:
            path = prefix + file_name
            if name_pattern.search(path) and path.lower().endswith(AUDIO_SUFFIXES):
                stems[path] = path.rpartition(".")[0]
    return stems
