"""Map the names of a corpus's splits to the three roles: train, dev and test."""

import re
from collections.abc import Collection

SPLITS = ("train", "dev", "test")
SYNONYMS = {"training": "train", "testing": "test"}
SYNONYMS |= dict.fromkeys(["val", "valid", "validation", "development"], "dev")
WORDS = {split: split for split in SPLITS} | SYNONYMS | {"devel": "dev"}
WORDS |= dict.fromkeys(["pretrain", "trainval", "finetune"], "train")
WORDS |= dict.fromkeys(["tst", "eval", "evaluation", "heldout", "holdout"], "test")
# Used by WSJ0-2mix (tr, cv, tt), CHiME (tr05_simu, dt05_real) and WSJ0 (si_tr_s, si_et_05).
ABBREVIATIONS = {"tr": "train", "cv": "dev", "dt": "dev", "tt": "test", "et": "test"}

_WORD = re.compile(rf"(?<![^\W\d_])({'|'.join(WORDS)})(?:set)?(?![^\W\d_])")
_ABBREVIATION_PATTERN = rf"(?:s[id]_)?({'|'.join(ABBREVIATIONS)})(?:_?\d\d(?:_\w+)?|_s)?"
_ABBREVIATION = re.compile(_ABBREVIATION_PATTERN)
_SPLIT_SUFFIX = re.compile(
    rf"(?:^|[_.-])((?:{'|'.join(WORDS)})\d*(?:-\w+)*|{_ABBREVIATION_PATTERN})$"
)
_YOUTUBE_ID = re.compile(r"[\w-]{11}")
_REGULAR_CASE = re.compile(r"[A-Z]+|[a-z]*(?:[A-Z][a-z]+)*")


def get_role(name: str) -> str | None:
    """Return `train`, `dev` or `test` for a name such as `val`, `test-clean`, `eval92` or `tt`."""
    if _is_youtube_id(name):
        return None
    name = name.lower().removesuffix(" set").removesuffix(" data")
    if " " in name:
        return None
    roles = [WORDS[word] for word in _WORD.findall(name)]
    abbreviation = _ABBREVIATION.fullmatch(name)
    if abbreviation:
        roles.append(ABBREVIATIONS[abbreviation[1]])
    # In Kaldi, a name such as `train_dev` is a held-out part of the training data.
    return max(roles, key=SPLITS.index, default=None)


def get_roles(names: Collection[str]) -> dict[str, str | None]:
    """Return the role of each split of one corpus. `eval` is dev beside a test and no dev."""
    roles = {name: get_role(name) for name in names}
    test_names = [name for name in names if roles[name] == "test"]
    eval_names = [name for name in test_names if "eval" in name]
    if "dev" not in roles.values() and len(eval_names) < len(test_names):
        roles |= dict.fromkeys(eval_names, "dev")
    return roles


def find_split_suffix(name: str) -> str | None:
    """Return the split name that ends a file or directory name, such as `dev` in `cuts_dev`."""
    match = _SPLIT_SUFFIX.search(name.lower())
    if match is None or _is_youtube_id(name):
        return None
    return match[1]


def is_split_name(name: str) -> bool:
    """Return whether all of `name` is a split word or an abbreviation."""
    return name.lower() in WORDS or is_abbreviation(name)


def is_abbreviation(name: str) -> bool:
    return _ABBREVIATION.fullmatch(name.lower()) is not None


def select_split_names(names: Collection[str]) -> set[str]:
    """Return the file or directory names in `names` that denote splits.

    `tr`, `cv` and `et` are also language codes, so they count only beside an abbreviation of
    another role.
    """
    candidates = {name for name in names if get_role(name)}
    abbreviated_roles = {get_role(name) for name in candidates if is_abbreviation(name)}
    if len(abbreviated_roles) > 1:
        return candidates
    return {name for name in candidates if name.lower() not in ("tr", "cv", "et")}


def select_video_ids(sibling_names: Collection[str]) -> set[str]:
    """Return the YouTube IDs among the names of one directory's subdirectories.

    An ID such as `test-abcdef` is recognized by a sibling that is certainly one.
    """
    if not any(map(_is_youtube_id, sibling_names)):
        return set()
    return set(filter(_YOUTUBE_ID.fullmatch, sibling_names))


def _is_youtube_id(name: str) -> bool:
    """LRS3 and VoxCeleb name directories by such IDs, and `val6AFWTris` is no split."""
    if not _YOUTUBE_ID.fullmatch(name):
        return False
    return not all(map(_REGULAR_CASE.fullmatch, re.findall("[A-Za-z]+", name)))
