"""Read the AVSE challenge's scenes, such as `S00001_mixed.wav` with `S00001_silent.mp4`."""

import re
from collections import Counter, defaultdict
from pathlib import Path

from ...plugin.hooks import CorpusTable
from ..listing import abbreviate_names, list_directory, sample_recordings
from ..tables import build_columns

# For each column, its file's name after the scene's ID, in order of preference. The fourth
# challenge has binaural files beside the monaural ones, and scores against the anechoic target.
PARTS_BY_COLUMN = {
    "audio": ("mixed", "mono_mix", "mix"),
    "target": ("target_mono_anechoic", "target_mono", "target_anechoic", "target"),
    "interferer": ("interferer_mono", "interferer"),
    "video": ("silent",),
}
_PARTS = [part for parts in PARTS_BY_COLUMN.values() for part in parts]
STEM_PATTERN = re.compile(rf"(?P<scene>.+?)_(?P<part>{'|'.join(_PARTS)})")


def detect_avse(path: Path) -> bool:
    for file in sample_recordings(path):
        match = STEM_PATTERN.fullmatch(file.stem)
        if not match:
            continue
        prefix = f"{file.directory}{match['scene']}"
        has_mixture = any(
            (path / f"{prefix}_{part}.wav").is_file() for part in PARTS_BY_COLUMN["audio"]
        )
        if has_mixture and (path / f"{prefix}_silent.mp4").is_file():
            return True
    return False


def read_avse(path: Path) -> CorpusTable:
    """Return a row for each scene. If any has a target, those without one are omitted."""
    listing = list_directory(path)
    scenes: dict[tuple[str, str], dict[str, str]] = defaultdict(dict)
    for file in sorted(listing.recordings):
        match = STEM_PATTERN.fullmatch(file.stem)
        if match:
            scenes[file.directory, match["scene"]][match["part"]] = file.relative_path

    rows_by_scene = {}
    for key, paths in scenes.items():
        row = {}
        for column, parts in PARTS_BY_COLUMN.items():
            available_paths = [paths[part] for part in parts if part in paths]
            if available_paths:
                row[column] = available_paths[0]
        rows_by_scene[key] = row

    # `lips/` repeats the videos' names, and the evaluation set is published without targets.
    required_columns = {"audio"}
    if any("target" in row for row in rows_by_scene.values()):
        required_columns.add("target")
    complete = {key: row for key, row in rows_by_scene.items() if required_columns <= row.keys()}
    scene_counts = Counter(scene for _, scene in complete)
    for (directory, scene), row in complete.items():
        row["id"] = scene if scene_counts[scene] == 1 else directory + scene

    warnings = list(listing.warnings)
    incomplete_scenes = {scene for _, scene in scenes} - scene_counts.keys()
    if incomplete_scenes:
        warnings.append(
            f"left out, as scenes without a mixture or a target: "
            f"{abbreviate_names(incomplete_scenes)}"
        )
    return CorpusTable(build_columns(list(complete.values())), warnings=warnings)
