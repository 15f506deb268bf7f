"""Long test videos, made from GRID clips and kept in the work directory."""

from pathlib import Path

from .harness import Harness

CLIP_SECONDS = 3
GRID_WIDTH, GRID_HEIGHT = 360, 288
# A longer video repeats one of this duration.
MAX_UNIQUE_SECONDS = 120


def build_video(harness: Harness, name: str, *ffmpeg_arguments: object) -> Path:
    path = harness.work_directory / name
    if not path.exists():
        harness.run("ffmpeg", "-v", "error", *ffmpeg_arguments, path)
    return path


def loop_video(harness: Harness, video: Path, seconds: int, name: str) -> Path:
    return build_video(harness, name, "-stream_loop", -1, "-i", video, "-t", seconds, "-c", "copy")


def build_one_speaker_video(harness: Harness, seconds: int, height: int = GRID_HEIGHT) -> Path:
    """Concatenate test clips, with lossless audio at 48 kHz."""
    name = f"long-{seconds}-{height}.mkv"
    if seconds > MAX_UNIQUE_SECONDS:
        unique = build_one_speaker_video(harness, MAX_UNIQUE_SECONDS, height)
        return loop_video(harness, unique, seconds, name)
    rows = harness.get_grid_rows("test")[: seconds // CLIP_SECONDS]
    inputs = [argument for row in rows for argument in ("-i", row["video"])]
    width = height * 16 // 9 if height > GRID_HEIGHT else GRID_WIDTH
    scaling = f"scale=-2:{height},pad={width}:{height}:-1:-1"
    filters = f"concat=n={len(rows)}:v=1:a=1[v][a];[v]{scaling}[w]"
    encoding = "-map [w] -map [a] -c:v libx264 -preset veryfast -c:a flac -ar 48000".split()
    return build_video(harness, name, *inputs, "-filter_complex", filters, *encoding)


def build_two_face_video(harness: Harness, seconds: int) -> Path:
    """Place a mirrored copy, delayed by five seconds, beside the one-speaker video."""
    name = f"two-{seconds}.mkv"
    if seconds > MAX_UNIQUE_SECONDS:
        return loop_video(harness, build_two_face_video(harness, MAX_UNIQUE_SECONDS), seconds, name)
    filters = "[0:v]split[a][b];[b]hflip,tpad=start=125[c];[a][c]hstack=shortest=1"
    options = ("-filter_complex", filters, "-c:a", "copy", "-preset", "veryfast")
    return build_video(harness, name, "-i", build_one_speaker_video(harness, seconds), *options)
