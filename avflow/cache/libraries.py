"""Installed libraries: which files belong to one, and a digest of what is installed."""

import hashlib
import importlib.metadata
import os
import re
import sysconfig
from collections.abc import Iterable
from functools import cache

from ..support.errors import UsageError

_INSTALLED = re.compile(r".*[/\\](?:site|dist)-packages[/\\]([^/\\.]+)")
_STANDARD = (sysconfig.get_path("stdlib") + os.sep, sysconfig.get_path("platstdlib") + os.sep, "<")
_REQUIREMENT = re.compile(r"^Requires-Dist: *([\w.-]+)(?!.*extra *==)", re.MULTILINE)
# A line of RECORD for a file of the package itself. Scripts and metadata vary by installer.
_PACKAGE_FILE = re.compile(r"^(?!\.\.|[^/]*\.dist-info/).*sha256=.*", re.MULTILINE)

_initial_digests: dict[str, str] = {}


@cache
def find_library(file: str) -> str | None:
    """Return the top-level package of an installed file, "" for Python's, or else None."""
    match = _INSTALLED.match(file)
    if match:
        return match[1]
    return "" if file.startswith(_STANDARD) else None


class Libraries:
    """The libraries as they are installed now."""

    def __init__(self) -> None:
        self._distributions: dict[str, tuple[str, list[str]]] = {}

    def get_digests(self, packages: Iterable[str]) -> dict[str, str]:
        """Return a digest for each distribution behind `packages`, and for its requirements."""
        pending = [name for package in packages for name in self._find_providers(package)]
        digests: dict[str, str] = {}
        while pending:
            name = re.sub(r"[-_.]+", "-", pending.pop()).lower()
            if name not in digests:
                digests[name], requirements = self._read_distribution(name)
                pending += requirements
        return digests

    def _find_providers(self, package: str) -> list[str]:
        if self._read_distribution(package)[0] != "absent":
            return [package]
        return _scan_for_providers(package)

    def _read_distribution(self, name: str) -> tuple[str, list[str]]:
        if name not in self._distributions:
            try:
                distribution = importlib.metadata.distribution(name)
            except importlib.metadata.PackageNotFoundError:
                self._distributions[name] = "absent", []
            else:
                self._distributions[name] = _describe_distribution(distribution)
        return self._distributions[name]


def _describe_distribution(distribution: importlib.metadata.Distribution) -> tuple[str, list[str]]:
    """Return its version with a hash of its files, and the names of its requirements."""
    # The raw text, because parsing it as `distribution.metadata` does takes ten times as long.
    metadata = distribution.read_text("METADATA") or distribution.read_text("PKG-INFO") or ""
    header = metadata.partition("\n\n")[0]
    version = re.search(r"^Version: *(.*)", header, re.MULTILINE)
    files = sorted(_PACKAGE_FILE.findall(distribution.read_text("RECORD") or ""))
    content = hashlib.sha256("".join(files).encode()).hexdigest()[:12]
    return f"{version[1] if version else 'unknown'}+{content}", _REQUIREMENT.findall(header)


@cache
def _scan_for_providers(package: str) -> list[str]:
    """List the distributions that provide `package`, as opencv-python provides cv2."""
    providers = []
    for distribution in importlib.metadata.distributions():
        record = f"\n{distribution.read_text('RECORD')}"
        if f"\n{package}/" in record or f"\n{package}." in record:
            providers.append(distribution.name)
    return providers


@cache
def is_installed(package: str) -> bool:
    return any(importlib.metadata.distributions(name=package)) or bool(_scan_for_providers(package))


def require_not_reinstalled(digests: dict[str, str]) -> None:
    """A process keeps running the library that it first imported, whatever is installed since."""
    for name, digest in digests.items():
        if digest != "absent" and _initial_digests.setdefault(name, digest) != digest:
            raise UsageError(f"{name} was installed again while Python ran; start Python again")
