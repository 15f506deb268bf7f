"""Find the paths and environment variables that a command line may refer to."""

import glob
import os
import re
import shlex
from collections.abc import Iterable, Iterator
from contextlib import suppress

MAX_PATH_LENGTH = 1000
SEPARATORS = re.compile(r"""[\s=,:;|&<>()'"`@]+""")
SHORT_OPTION = re.compile(r"^-[A-Za-z]")
VARIABLE_REFERENCE = re.compile(r"\$\{?([A-Za-z_]\w*)")


def find_variable_names(arguments: Iterable[str]) -> set[str]:
    """Return the names that a shell would expand in `arguments`."""
    return {name for argument in arguments for name in VARIABLE_REFERENCE.findall(argument)}


def find_candidate_paths(arguments: Iterable[str], working_directory: str) -> set[str]:
    """Return the path of every word in `arguments`, whether or not it exists.

    A shell pattern stands for the directory before its first wildcard.
    """
    paths = set()
    for argument in arguments:
        for word in _split_words(argument):
            if not word.strip(os.sep) or len(word) > MAX_PATH_LENGTH or "\0" in word:
                continue
            expanded = os.path.expandvars(os.path.expanduser(word))  # noqa: PTH111
            path = os.path.normpath(os.path.join(working_directory, expanded))  # noqa: PTH118
            paths.add(path)
            # A lone `*` is more often a multiplication.
            if word != "*" and glob.has_magic(word) and any(glob.iglob(path)):  # noqa: PTH207
                while glob.has_magic(path):
                    path = os.path.dirname(path)  # noqa: PTH120
                paths.add(path)
    return paths


def _split_words(argument: str) -> Iterator[str]:
    """Yield `argument` and its parts, such as PATH in `if=PATH`, `-IPATH` and `cat 'PATH'`."""
    words = [argument]
    with suppress(ValueError):  # Unbalanced quotes.
        words += shlex.split(argument)
    for word in words:
        yield word
        yield word.partition("=")[2]
        yield SHORT_OPTION.sub("", word)
        yield from SEPARATORS.split(word)
