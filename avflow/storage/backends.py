"""Choose the storage backend for a path or a URL."""

from pathlib import Path

from .local import LocalStorage
from .locations import is_url
from .remote import RemoteStorage

Storage = LocalStorage | RemoteStorage


def open_storage(
    location: Path | str, subdirectory: str, *, assume_reachable: bool = False
) -> Storage:
    """Return the storage whose root is `subdirectory` of `location`.

    Args:
        location: A path or a URL.
        subdirectory: A relative POSIX path, or "" for `location` itself.
        assume_reachable: See `RemoteStorage`.
    """
    if is_url(location):
        return RemoteStorage(f"{location}/{subdirectory}", assume_reachable=assume_reachable)
    return LocalStorage(Path(location, subdirectory))
