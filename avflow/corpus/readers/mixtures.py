"""Read WSJ0-2mix's layout: a directory of mixtures beside `s1` and `s2`, with the same file names.

LibriMix and WHAM! have several kinds of mixture. LRS2-2Mix and VoxCeleb2-2Mix add `mouths`.
"""

import re
from collections import Counter
from collections.abc import Mapping
from pathlib import Path, PurePosixPath

from ...plugin.hooks import CorpusTable
from ...support.errors import UsageError
from ..listing import ListedFile, abbreviate_names, list_directory, sample_recordings
from ..split_names import get_role
from ..tables import build_columns

# In order of preference. `mix_single` is the first source with noise.
MIXTURE_DIRECTORIES = ("mix", "mix_clean", "mix_both", "mix_single")
# Papers report the variant `wav8k/min` where a corpus has several.
SECONDARY_VARIANTS = {"max": "min", "wav16k": "wav8k"}
SOURCE_DIRECTORY_PATTERN = re.compile(r"s\d+")
MAX_SOURCE_COUNT = 3
MOUTH_DIRECTORIES = ("mouths", "mouth")
MOUTH_SUFFIXES = (".npz", ".npy", ".mp4")
# From `raw_audio/wav16k/min/tt` up to the directory that contains `mouths`.
MOUTH_SEARCH_DEPTH = 4


def detect_mixtures(path: Path) -> bool:
    root = path.absolute()
    for file in sample_recordings(path):
        directory = root / file.directory
        if directory.name not in MIXTURE_DIRECTORIES:
            continue
        if (directory.parent / "s1").is_dir() and (directory.parent / "s2").is_dir():
            return True
    return False


def read_mixtures(path: Path) -> CorpusTable:
    """Return a row for each mixture, with the columns `sourceN` and, if they exist, `mouthN`.

    Raises:
        UsageError: If `path` contains several corpora, or a mixture has too many sources.
    """
    listing = list_directory(path)
    root = listing.root
    directories = {
        directory
        for directory in {file.directory for file in listing.recordings}
        if (root / directory).name in MIXTURE_DIRECTORIES
    }
    selected = _select_directories(root, directories)
    warnings = list(listing.warnings)
    if selected != directories:
        warnings.append(
            f"reading {abbreviate_names(selected)}; for another variant, such as "
            f"{min(directories - selected)}, give that directory as the corpus"
        )

    files = [file for file in listing.recordings if file.directory in selected]
    stem_counts = Counter(file.stem for file in files)
    source_directories = {name: _list_source_directories(root, name) for name in selected}
    mouth_paths = _list_mouth_files(root, root / min(selected)) if selected else {}
    rows = []
    for file in files:
        row = {"id": file.stem, "audio": file.relative_path}
        if stem_counts[file.stem] > 1:
            row["id"] = file.directory + file.stem
        sources = source_directories[file.directory]
        for number, directory in enumerate(sources, 1):
            row[f"source{number}"] = file._replace(directory=directory).relative_path
        if len(sources) == 1:
            row["target"] = row["source1"]
        mouths = _match_mouths(file, mouth_paths)
        if len(mouths) == len(sources):
            row |= {f"mouth{number}": mouth for number, mouth in enumerate(mouths, 1)}
        rows.append(row)

    ids_without_mouths = [row["id"] for row in rows if "mouth1" not in row]
    if mouth_paths and ids_without_mouths:
        warnings.append(f"mixtures that lack a mouth file: {abbreviate_names(ids_without_mouths)}")
    return CorpusTable(build_columns(rows), warnings=warnings)


def _select_directories(root: Path, directories: set[str]) -> set[str]:
    """Return the mixture directories of one variant: one sample rate, length and kind."""
    selected = set(directories)
    for secondary, primary in SECONDARY_VARIANTS.items():
        if any(primary in PurePosixPath(directory).parts for directory in selected):
            selected = {name for name in selected if secondary not in PurePosixPath(name).parts}
    kinds = {(root / directory).name for directory in selected}
    kind = min(kinds, key=MIXTURE_DIRECTORIES.index, default="")
    selected = {directory for directory in selected if (root / directory).name == kind}

    corpus_directories = set()
    for directory in selected:
        parent = PurePosixPath(directory).parent
        corpus_directories.add(str(parent.parent if get_role(parent.name) else parent))
    if len(corpus_directories) > 1:
        raise UsageError(
            f"{root}: it contains several corpora of mixtures; give one of them: "
            f"{abbreviate_names(corpus_directories)}"
        )
    return selected


def _list_source_directories(root: Path, mixture_directory: str) -> list[str]:
    """Return the directories `s1/` and so on, relative to `root`."""
    directory = root / mixture_directory
    paths = sorted(
        path
        for path in directory.parent.glob("s*/")
        if SOURCE_DIRECTORY_PATTERN.fullmatch(path.name)
    )
    if directory.name == "mix_single":
        paths = paths[:1]
    if len(paths) > MAX_SOURCE_COUNT:
        raise UsageError(
            f"{directory.parent}: a mixture may have at most {MAX_SOURCE_COUNT} sources, "
            f"got {len(paths)}"
        )
    return [f"{path.relative_to(root, walk_up=True).as_posix()}/" for path in paths]


def _list_mouth_files(root: Path, mixture_directory: Path) -> dict[str, str]:
    """Return the files of the nearest `mouths` directory by stem, relative to `root`."""
    for parent in mixture_directory.parents[: MOUTH_SEARCH_DEPTH + 1]:
        for name in MOUTH_DIRECTORIES:
            if not (parent / name).is_dir():
                continue
            prefix = (parent / name).relative_to(root, walk_up=True).as_posix()
            return {
                file.stem: f"{prefix}/{file.relative_path}"
                for file in list_directory(parent / name).files
                if file.suffix in MOUTH_SUFFIXES
            }
    return {}


def _match_mouths(mixture: ListedFile, mouth_paths: Mapping[str, str]) -> list[str]:
    """Return the mouth files of a mixture that is named `UTTERANCE_GAIN_UTTERANCE_GAIN`.

    An utterance's name may contain any number of underscores, as YouTube IDs do.
    """
    tokens = mixture.stem.split("_")
    matched_paths = []
    start_index = 0
    for end_index in range(1, len(tokens) + 1):
        name = "_".join(tokens[start_index:end_index])
        if name in mouth_paths:
            matched_paths.append(mouth_paths[name])
            start_index = end_index + 1
    return matched_paths
