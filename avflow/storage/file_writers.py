"""What a worker does with a batch of output files: write them, hash them, and upload them."""

import tempfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from ..support.errors import AvflowError
from ..support.threads import IO_THREAD_COUNT
from .files import compute_digest
from .remote import RemoteStorage, StoreMarker

# It takes the name of a file in the output directory, and returns the path to write it to.
type AddFile = Callable[[str], Path]
# A `BatchFunction` that also takes an `AddFile`, which it calls at most once for each item.
type WriteFunction[Item, Result] = Callable[[AddFile, Sequence[Item]], Iterable[Result]]


class WrittenFile(NamedTuple):
    """The result of one item. `name` and `digest` are empty if it wrote no file."""

    result: Any
    name: str
    digest: str


def write_files(
    write: WriteFunction[Any, Any], directory: Path, items: Sequence[Any]
) -> Iterator[WrittenFile | Exception]:
    """Write below `directory`, which must exist: a worker that does not see it fails."""
    subdirectories = {""}
    added_names = []

    def add_file(name: str) -> Path:
        subdirectory = name.rpartition("/")[0]
        if subdirectory not in subdirectories:
            subdirectories.add(subdirectory)
            for parent in reversed(Path(name).parents[:-1]):
                (directory / parent).mkdir(exist_ok=True)
        added_names.append(name)
        return directory / name

    for result in write(add_file, items):
        name = added_names.pop() if added_names else ""
        if isinstance(result, Exception):
            yield result
        else:
            yield WrittenFile(result, name, name and compute_digest(directory / name))


def write_and_discard_files(
    write: WriteFunction[Any, Any], items: Sequence[Any]
) -> Iterator[WrittenFile | Exception]:
    """Yield what `write_files` would, with one file at a time on the disk."""
    with tempfile.TemporaryDirectory(prefix="avflow-") as directory:
        for file in write_files(write, Path(directory), items):
            if isinstance(file, WrittenFile) and file.name:
                Path(directory, file.name).unlink()
            yield file


def upload_files(
    write: WriteFunction[Any, Any],
    store: RemoteStorage,
    marker: StoreMarker,
    named_items: Sequence[tuple[str, Any]],
) -> Iterator[str]:
    """Write and upload the file of each (name, item), and yield its digest."""
    from concurrent.futures import ThreadPoolExecutor

    store.require_marker(marker)

    def upload_file(expected_name: str, file: WrittenFile | Exception) -> str:
        if isinstance(file, Exception):
            raise file
        if file.name != expected_name:
            raise AvflowError(f"{store.root}: '{expected_name}' changed before its upload")
        path = Path(directory, file.name)
        store.put(path, file.name)
        path.unlink()
        return file.digest

    names, items = zip(*named_items, strict=True)
    with (
        tempfile.TemporaryDirectory(prefix="avflow-") as directory,
        ThreadPoolExecutor(IO_THREAD_COUNT) as executor,
    ):
        files = write_files(write, Path(directory), items)
        yield from executor.map(upload_file, names, files, buffersize=IO_THREAD_COUNT)
