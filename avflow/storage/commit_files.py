"""A program that moves staged files to their destination, and then cleans up.

It runs in a process of its own, so that `kill -9` of avflow interrupts neither step. It imports
only the standard library, and not pathlib, because every command waits for it to start.

Usage: python -I -S commit_files.py STAGING_DIRECTORY [NEW_DIRECTORY...]

Standard input holds pairs of source and target paths and then `END_MARKER`, separated by NUL.
Without the marker nothing is moved. An empty source deletes the target.
"""
# ruff: noqa: PTH103, PTH105, PTH106, PTH107, PTH118, PTH119, PTH120

import os
import shutil
import sys
from contextlib import suppress

END_MARKER = "end"


def move_file(source: str, target: str, temporary_name: str) -> None:
    """Replace `target` by a rename, even across file systems, so no link is written through."""
    with suppress(OSError):
        os.replace(source, target)
        return
    directory = os.path.dirname(target)
    os.makedirs(directory, exist_ok=True)
    sibling = shutil.move(source, os.path.join(directory, temporary_name))
    os.replace(sibling, target)


def main() -> None:
    staging_directory, *new_directories = sys.argv[1:]
    *paths, marker = os.fsdecode(sys.stdin.buffer.read()).split("\0")
    if marker != END_MARKER:
        paths = []
    emptied_directories = set()
    try:
        for source, target in zip(paths[::2], paths[1::2], strict=False):
            if source:
                move_file(source, target, f"{os.path.basename(staging_directory)}.new")
            elif os.path.lexists(target):
                os.remove(target)
                emptied_directories.add(os.path.dirname(target))
    except OSError as error:
        sys.exit(f"{target}: {error.strerror}")
    finally:
        # After the rename, a worker that is still running can add no file.
        with suppress(OSError):
            staging_directory = shutil.move(staging_directory, f"{staging_directory}.old")
        shutil.rmtree(staging_directory, ignore_errors=True)
        for directory in emptied_directories:
            with suppress(OSError):
                os.removedirs(directory)
        for directory in new_directories:
            with suppress(OSError):
                os.rmdir(directory)


if __name__ == "__main__":
    main()
