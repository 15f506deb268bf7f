"""Read the splits that a corpus's layout defines: directories, list files, or its own name."""

import os
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from difflib import get_close_matches
from pathlib import Path, PurePosixPath

from ..support.errors import UsageError
from ..support.text import read_text
from .corpus import Corpus
from .listing import abbreviate_names
from .split_names import (
    SPLITS,
    SYNONYMS,
    WORDS,
    find_split_suffix,
    get_role,
    is_abbreviation,
    is_split_name,
    select_split_names,
    select_video_ids,
)

LIST_SUFFIXES = (".txt", ".list", ".lst")
FILE_COLUMNS = ("video", "audio", "file", "path")
# LRS2's lists are two levels above `mvlrs_v1/main`.
PARENT_SEARCH_DEPTH = 2
MANIFEST_ADVICE = "or write a manifest with a 'split' column"
# The directories below a VoxCeleb speaker are video IDs.
BELOW_VOXCELEB_SPEAKER = re.compile(r"(?:^|/)id\d{5}/.*")


def read_layout_splits(corpus: Corpus) -> list[str] | None:
    """Return each row's split, or None if the layout defines no splits.

    Raises:
        UsageError: If the layout gives a file two splits, or gives splits to only some files.
    """
    column = next((name for name in FILE_COLUMNS if name in corpus.columns), None)
    files = corpus.columns[column] if column else []
    is_directory = Path(corpus.path).is_dir()
    parents = corpus.root.resolve().parents[:PARENT_SEARCH_DEPTH] if is_directory else ()
    own_split = _get_own_split(corpus)

    directory_splits = splits = _read_directory_splits(corpus, files)
    if is_directory:
        splits = _apply_lists(corpus, corpus.root.resolve(), splits)
    # LRS2's `pretrain` directory repeats IDs of `main`, so its name takes precedence.
    if own_split is None or any(splits):
        for parent in parents:
            splits = _apply_lists(corpus, parent, splits)
    if any(splits):
        origin = (
            "the split directories" if splits == directory_splits else "the lists of the splits"
        )
        _require_complete_splits(corpus, files, splits, origin)
        return list(map(str, splits))

    if own_split:
        corpus.notes.append(f"all of it is the split '{own_split}', as its name says")
        return [own_split] * len(corpus)
    for parent in parents:
        if _is_split_directory(parent):
            corpus.notes.append(f"all of it is the split '{parent.name}', which contains it")
            return [parent.name] * len(corpus)
    return None


def list_files(directory: Path, suffixes: tuple[str, ...]) -> list[Path]:
    """Return the files in `directory` that end in one of `suffixes`, without hidden ones."""
    # Strings, because a million Path objects would take seconds to create and sort.
    names = (name for name in os.listdir(directory) if name.lower().endswith(suffixes))  # noqa: PTH208
    return [directory / name for name in sorted(names) if not name.startswith(".")]


def get_list_split(name: str) -> str | None:
    """Return the split that a list file such as `test.txt` or `val_list.lst` is named after."""
    if not name.lower().endswith(LIST_SUFFIXES):
        return None
    return find_split_suffix(name.rpartition(".")[0].removesuffix("_list"))


def _get_own_split(corpus: Corpus) -> str | None:
    path = Path(corpus.path).resolve()
    if path.name.startswith("manifest.") and is_split_name(path.parent.name):
        path = path.parent
    split = find_split_suffix(path.name if path.is_dir() else path.name.partition(".")[0])
    if split and (select_split_names([split]) or _is_split_directory(path)):
        return split
    return None


def _is_split_directory(directory: Path) -> bool:
    """A split's name is not enough: `/home/dev` has no sibling that is named after another."""
    name = directory.name
    if find_split_suffix(name) != name.lower():
        return False
    siblings = [path.name for path in directory.parent.glob("*/")]
    split_names = select_split_names(list(filter(find_split_suffix, siblings)))
    return name in split_names and len(set(map(get_role, split_names))) > 1


def _read_directory_splits(corpus: Corpus, files: list[str]) -> list[str | None]:
    if BELOW_VOXCELEB_SPEAKER.match(f"{corpus.root.name}/"):
        return [None] * len(files)
    directories = [file.replace("\\", "/").rpartition("/")[0] for file in files]
    unique_directories = set(directories)
    # The directories above all absolute paths, such as /home/dev, do not describe the data.
    absolute = [directory for directory in unique_directories if Path(directory).is_absolute()]
    prefix = Path(os.path.commonpath(absolute)).as_posix() if absolute else ""
    if is_split_name(Path(prefix).name):
        prefix = prefix.rpartition("/")[0]
    components = {}
    for directory in unique_directories:
        relative = BELOW_VOXCELEB_SPEAKER.sub("", directory.removeprefix(prefix))
        components[directory] = PurePosixPath(relative).parts
    split_names = select_split_names({name for names in components.values() for name in names})
    split_names -= _find_video_ids(components.values())

    splits: dict[str, str | None] = {}
    for directory, names in sorted(components.items()):
        candidates = [name for name in names if name in split_names]
        # A word is more certain than an abbreviation, and either than a part of a name.
        words = [name for name in candidates if name.lower() in WORDS]
        candidates = words or list(filter(is_abbreviation, candidates)) or candidates
        if len(set(map(get_role, candidates))) > 1:
            raise UsageError(
                f"{corpus.path}: '{directory}' names two splits; rename a directory, "
                f"{MANIFEST_ADVICE}"
            )
        splits[directory] = candidates[0] if candidates else None
    return [splits[directory] for directory in directories]


def _find_video_ids(directories: Iterable[tuple[str, ...]]) -> set[str]:
    """Return the last components of `directories` that are YouTube IDs, as LRS3's talks are."""
    siblings = defaultdict(list)
    for components in filter(None, directories):
        siblings[components[:-1]].append(components[-1])
    return {name for names in siblings.values() for name in select_video_ids(names)}


def _apply_lists(corpus: Corpus, directory: Path, splits: list[str | None]) -> list[str | None]:
    """Fill the missing `splits` from the list files in `directory`, the root or a parent of it."""
    if all(splits) or "file" not in corpus.columns:
        return splits
    entries = _read_lists(corpus, directory, set(splits))
    if not entries:
        return splits
    prefix = corpus.root.resolve().relative_to(directory).parts
    filled = list(splits)
    for row, (row_id, file) in enumerate(zip(corpus.ids, corpus.columns["file"], strict=True)):
        if filled[row]:
            continue
        listed: set[str] = set()
        for name in (row_id, file):
            parts = [*prefix, *name.split("/")]
            suffixes = ("/".join(parts[index:]) for index in range(len(parts)))
            listed |= next((entries[suffix] for suffix in suffixes if suffix in entries), set())
        # LRS2's pretrain.txt indexes the directory `pretrain`, which repeats IDs of `main`.
        if len(listed) > 1:
            listed.discard("pretrain")
        if len(listed) > 1:
            raise UsageError(
                f"{corpus.path}: {file} is in the lists of two splits in {directory}: "
                f"{', '.join(sorted(listed))}"
            )
        filled[row] = next(iter(listed), None)
    return filled


def _read_lists(
    corpus: Corpus, directory: Path, known_splits: set[str | None]
) -> dict[str, set[str]]:
    """Return the splits that list each ID or file name. A line is one, then optional fields."""
    is_root = directory == corpus.root.resolve()
    if not os.access(directory, os.R_OK):
        return {}
    list_splits = {}
    for path in list_files(directory, LIST_SUFFIXES):
        split = get_list_split(path.name)
        is_transcript = is_root and split is not None and path.stem in corpus.ids
        if split and not is_transcript and path.is_file():
            list_splits[path] = split
    split_names = select_split_names(list_splits.values()) - known_splits
    # A single file such as test.txt in a parent directory need not be about this corpus.
    is_reliable = is_root or len(split_names) > 1

    entries: dict[str, set[str]] = {}
    for path, split in list_splits.items():
        if split not in split_names:
            continue
        try:
            lines = read_text(path).splitlines()
        except UsageError:
            if is_reliable:
                raise
            continue
        for line in lines:
            for name in {line.strip(), *line.split()[:1]} - {""}:
                entries.setdefault(name, set()).add(split)
    return entries


def _require_complete_splits(
    corpus: Corpus, files: list[str], splits: list[str | None], origin: str
) -> None:
    unassigned = [file for file, split in zip(files, splits, strict=True) if not split]
    if not unassigned:
        return
    subject = abbreviate_names(unassigned)
    verb = "are" if len(unassigned) > 1 else "is"
    names = ", ".join(sorted({split for split in splits if split})[:6])
    raise UsageError(
        f"{corpus.path}: the splits are unclear: {subject} {verb} outside {origin} ({names}); "
        f"put each recording in a split, {MANIFEST_ADVICE}"
    )


def normalize_splits(corpus: Corpus) -> Iterator[str]:
    """Replace synonyms in the `split` column, and yield an error for each probable misspelling."""
    if "split" not in corpus.columns:
        return
    values = corpus.columns["split"]
    names = {value: SYNONYMS.get(value.lower(), value.lower()) for value in set(values)}
    corpus.columns["split"] = [names[value] for value in values]
    for value, name in sorted(names.items()):
        if get_role(name):
            continue
        location = corpus.get_location(values.index(value))
        close_matches = get_close_matches(name, SPLITS, n=1, cutoff=0.75)
        if not name:
            yield f"{location}: the split is empty"
        elif close_matches:
            yield f"{location}: split '{value}'; did you mean '{close_matches[0]}'?"
        else:
            corpus.notes.append(
                f"the split '{name}' is none of train, dev and test, so only a step that names "
                f"it, or names no split, uses its {values.count(value)} rows"
            )
