"""List the text files that a corpus was loaded from: manifests, tables, lists and transcripts."""

import posixpath
from collections.abc import Iterable
from pathlib import Path

from .corpus import Corpus


def locate_source_files(corpus: Corpus, read_paths: Iterable[Path]) -> list[Path | str]:
    """Return `read_paths`, with URLs in place of the local copies of a remote corpus's files."""
    if not corpus.url:
        return list(read_paths)
    names = (path.absolute().relative_to(corpus.root, walk_up=True) for path in read_paths)
    scheme, _, root = corpus.url.partition("://")
    # Split lists may be in a parent directory.
    return [f"{scheme}://{posixpath.normpath(f'{root}/{name.as_posix()}')}" for name in names]
