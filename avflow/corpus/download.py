"""Download speakers of the GRID corpus, and extract them into a corpus directory."""

import re
import zipfile
import zlib
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import urlsplit
from urllib.request import getproxies, proxy_bypass

import urllib3

from ..storage.inputs import InputFiles
from ..storage.output_manifest import Command
from ..storage.outputs import OutputDirectory
from ..storage.staging import StagingArea
from ..support.errors import AvflowError, UsageError, raise_usage_errors
from ..support.version import VERSION
from .readers.directory import match_label_directory

GRID_URL = "https://zenodo.org/records/3625687/files"
SPEAKERS = [f"s{number}" for number in range(1, 35) if number != 21]
# Only the stem and the suffix of a member are used, so an archive cannot choose the destination.
MEMBER_PATTERN = re.compile(r"(?P<directory>.*/)?(?P<stem>[a-z0-9]{1,32})(?P<suffix>\.mpg|\.align)")
MAX_MEMBER_BYTES = 100_000_000
MAX_EXTRACTED_BYTES = 5_000_000_000
MAX_ATTEMPTS_WITHOUT_PROGRESS = 3
TIMEOUT_SECONDS = 60
CHUNK_BYTES = 1 << 20
# It honours Retry-After, and otherwise backs off exponentially.
RETRY_POLICY = urllib3.Retry(4, backoff_factor=0.5, status_forcelist=(429, 500, 502, 503, 504))
COMPLETION_MARKER = ".complete"
RESUME_ADVICE = "The partial download is kept; run the command again to resume"

type Logger = Callable[[str], None]


def download_grid(
    speakers: Sequence[str], root: Path, url: str | None, log: Logger, *, overwrite: bool
) -> list[Path]:
    """Download the videos and alignments of `speakers`, resuming an earlier download.

    Args:
        root: Gets a directory for each speaker.
        url: A mirror to use instead of `GRID_URL`.
        overwrite: Replace existing files that differ.

    Returns:
        The directory of each speaker.
    """
    speakers = list(dict.fromkeys(speaker.lower() for speaker in speakers))
    raise_usage_errors(
        f"GRID has no videos of a speaker '{speaker}': choose from s1 to s34, without s21"
        for speaker in speakers
        if speaker not in SPEAKERS
    )
    base_url = (url or GRID_URL).rstrip("/")
    if not base_url.startswith(("https://", "http://")):
        raise UsageError(f"the URL must start with https:// or http://, got '{url}'")
    for speaker in speakers:
        if not (root / speaker / COMPLETION_MARKER).exists():
            _download_speaker(speaker, root, base_url, log, overwrite=overwrite)
    return [root / speaker for speaker in speakers]


def _download_speaker(
    speaker: str, root: Path, base_url: str, log: Logger, *, overwrite: bool
) -> None:
    video_archive_path = root / ".downloads" / f"{speaker}.zip"
    alignment_archive_path = root / ".downloads" / "alignments.zip"
    command = Command("download", [f"grid {speaker}"])
    directory = OutputDirectory(root / speaker, command, InputFiles(), overwrite=overwrite)
    with directory.write_files() as staging:
        with _open_archive(base_url, video_archive_path, log) as archive:
            videos: dict[str, str] = {}
            for members in _list_members(archive, ".mpg"):
                videos |= members
            if not videos:
                raise AvflowError(f"{speaker}.zip contains no videos")
            _extract_members(archive, videos, staging, ".mpg")
        with _open_archive(base_url, alignment_archive_path, log) as archive:
            matched = match_label_directory(set(videos), _list_members(archive, ".align"))
            alignments = {stem: name for stem, name in matched.items() if stem in videos}
            _extract_members(archive, alignments, staging, ".align")
        staging.add_file(COMPLETION_MARKER).touch()
    log(f"{speaker}: {len(videos)} videos, {len(alignments)} with alignments")
    video_archive_path.unlink()


@contextmanager
def _open_archive(base_url: str, path: Path, log: Logger) -> Iterator[zipfile.ZipFile]:
    """Download the archive unless `path` exists, and verify it. A corrupt one is deleted."""
    if not path.exists():
        log(f"Downloading {path.name}")
        _download_file(f"{base_url}/{path.name}?download=1", path)
    try:
        with zipfile.ZipFile(path) as archive:
            sizes = [member.file_size for member in archive.infolist()]
            if max(sizes, default=0) > MAX_MEMBER_BYTES or sum(sizes) > MAX_EXTRACTED_BYTES:
                raise zipfile.BadZipFile(f"its {sum(sizes):,} bytes are too many for GRID")
            corrupt_member = archive.testzip()
            if corrupt_member:
                raise zipfile.BadZipFile(f"{corrupt_member} fails its checksum")
            yield archive
    except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError) as error:
        path.unlink()
        raise AvflowError(
            f"{path.name} is corrupt ({error}); run the command again to download it again"
        ) from error


def _download_file(url: str, path: Path) -> None:
    """Download `url` to `path`, resuming after a dropped connection while that makes progress."""
    partial_path = path.with_suffix(".part")
    partial_path.parent.mkdir(parents=True, exist_ok=True)
    partial_path.touch()
    max_size = 0
    attempts_without_progress = 0
    while attempts_without_progress < MAX_ATTEMPTS_WITHOUT_PROGRESS:
        try:
            if _download_remainder(url, partial_path):
                partial_path.replace(path)
                return
            reason = "the connection was closed early"
        except urllib3.exceptions.MaxRetryError as error:
            raise AvflowError(f"{url}: {error.reason}. {RESUME_ADVICE}") from error
        except urllib3.exceptions.HTTPError as error:
            reason = str(error)
        size = partial_path.stat().st_size
        if size > max_size:
            max_size = size
            attempts_without_progress = 0
        else:
            attempts_without_progress += 1
    raise AvflowError(f"{url}: {reason}. {RESUME_ADVICE}")


def _download_remainder(url: str, partial_path: Path) -> bool:
    """Append the missing bytes of `url` to `partial_path`, and return whether it is complete."""
    headers = {"User-Agent": f"avflow/{VERSION}"}
    offset = partial_path.stat().st_size
    if offset:
        headers["Range"] = f"bytes={offset}-"
    with (
        _create_pool(url) as pool,
        pool.request(
            "GET",
            url,
            headers=headers,
            retries=RETRY_POLICY,
            timeout=TIMEOUT_SECONDS,
            preload_content=False,
        ) as response,
    ):
        if response.status == 416:  # The partial file is not a prefix of this file.
            partial_path.write_bytes(b"")
            return False
        if response.status >= 400:
            raise AvflowError(f"{url}: {response.status} {response.reason}")
        # A server that ignores the range sends the file from its start.
        with partial_path.open("ab" if response.status == 206 else "wb") as file:
            while chunk := response.read1(CHUNK_BYTES):
                file.write(chunk)
        return not response.length_remaining


def _create_pool(url: str) -> urllib3.PoolManager:
    """Return a connection pool that uses the environment's proxy for `url`, if it has one."""
    address = urlsplit(url)
    proxy_url = getproxies().get(address.scheme)
    if proxy_url and not proxy_bypass(address.netloc):
        return urllib3.ProxyManager(proxy_url)
    return urllib3.PoolManager()


def _list_members(archive: zipfile.ZipFile, suffix: str) -> list[dict[str, str]]:
    """Return, for each directory in `archive`, the names of its `suffix` files by their stems."""
    directories: dict[str, dict[str, str]] = defaultdict(dict)
    for name in archive.namelist():
        match = MEMBER_PATTERN.fullmatch(name)
        if match and match["suffix"] == suffix:
            directories[match["directory"]][match["stem"]] = name
    return list(directories.values())


def _extract_members(
    archive: zipfile.ZipFile, members: Mapping[str, str], staging: StagingArea, suffix: str
) -> None:
    for stem, name in members.items():
        staging.add_file(stem + suffix).write_bytes(archive.read(name))
