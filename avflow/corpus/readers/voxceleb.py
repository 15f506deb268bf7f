"""Read VoxCeleb, whose clips are `SPLIT/.../idNNNNN/VIDEO_ID/CLIP`."""

import os
import re
from pathlib import Path

from ...plugin.hooks import CorpusTable
from ...support.errors import UsageError
from ..listing import list_directory, sample_recordings
from .directory import build_table

CLIP_DIRECTORY_PATTERN = re.compile(r"/(?P<speaker>id\d{5})/[^/]+/$")
SPLIT_DIRECTORY_PATTERN = re.compile(
    r"(?:.*[_-])?(?P<split>dev|test)(?:[_-](?:aac|data|m4a|mp4|set|wav))?"
)


def detect_voxceleb(path: Path) -> bool:
    root = path.absolute()
    has_recordings = False
    for file in sample_recordings(path):
        if _find_speaker(root, file.directory) is None:
            return False
        has_recordings = True
    return has_recordings


def read_voxceleb(path: Path) -> CorpusTable:
    """Read the clips with their speakers and splits.

    Raises:
        UsageError: If a recording is not two levels below a speaker's directory.
    """
    listing = list_directory(path)
    # VoxCeleb2 has each clip twice: as a video, and as audio only.
    videos = [file for file in listing.recordings if file.suffix == ".mp4"]
    listing.recordings = videos or listing.recordings
    table = build_table(listing)
    if not listing.recordings:
        return table

    speakers = {}
    splits = {}
    for directory in sorted({file.directory for file in listing.recordings}):
        speaker = _find_speaker(listing.root, directory)
        if speaker is None:
            raise UsageError(
                f"{path / directory}: VoxCeleb's recordings must be in idNNNNN/VIDEO_ID directories"
            )
        speakers[directory] = speaker
        splits[directory] = _find_split(listing.root, directory)
    table.columns["speaker"] = [speakers[file.directory] for file in listing.recordings]
    if all(splits.values()):
        table.columns["split"] = [splits[file.directory] for file in listing.recordings]
        table.warnings.append("VoxCeleb's 'dev' is its training split, and is read as 'train'")
    return table


def _find_speaker(root: Path, directory: str) -> str | None:
    match = CLIP_DIRECTORY_PATTERN.search(f"{root.as_posix()}/{directory}")
    return match["speaker"] if match else None


def _find_split(root: Path, directory: str) -> str:
    """Return the split in a name above the speaker's, as in `dev/mp4` or `vox1_test`, or ""."""
    root = Path(os.path.normpath(root))
    parts = (root / directory).parts
    # Search from the root's own name, or from two levels above the speaker if that is higher.
    first_index = max(0, min(len(root.parts) - 1, len(parts) - 4))
    matches = [SPLIT_DIRECTORY_PATTERN.fullmatch(part.lower()) for part in parts[first_index:-2]]
    names = {match["split"] for match in matches if match}
    if len(names) != 1:
        return ""
    return "train" if "dev" in names else "test"
