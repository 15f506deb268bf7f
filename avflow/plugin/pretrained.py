"""The parameter type for a pretrained model on the Hugging Face hub, or in a local path."""

import re
from dataclasses import dataclass
from pathlib import Path

from ..cache.interception import ignore_reads
from ..support.errors import UsageError

HUB_NAME = re.compile(r"\w[\w.-]*/\w[\w.-]*(@[\w./-]+)?")
PINNED_HUB_NAME = re.compile(r".*@[0-9a-f]{40}")
# Downloading any file records the revision for offline use, and these are small.
METADATA_FILES = ["config.json", "README.md"]


@dataclass(frozen=True)
class Pretrained:
    """A pretrained model. Results depend on its resolved hub revision, or on its files' content.

    Attributes:
        source: `owner/name`, `owner/name@revision`, or the path of a file or a directory.
    """

    source: str | Path

    @classmethod
    def from_text(cls, text: str, base_directory: Path) -> Pretrained:
        """Parse `text` as a path relative to `base_directory` if that exists, or as a hub name."""
        path = base_directory / Path(text).expanduser()
        if path.exists():
            return cls(path)
        if not HUB_NAME.fullmatch(text):
            raise ValueError(f"no such file or directory, and not a hub name as owner/name: {text}")
        return cls(text)

    def pin_revision(self) -> Pretrained:
        """Return the model at the hub's current revision, or offline at the last downloaded one."""
        if isinstance(self.source, Path) or PINNED_HUB_NAME.fullmatch(self.source):
            return self
        name = self.source.partition("@")[0]
        revision = self._download_snapshot(METADATA_FILES).name
        return Pretrained(f"{name}@{revision}")

    def path(self, *patterns: str) -> Path:
        """Return the local path, after downloading the hub's files that match any of `patterns`.

        Without `patterns`, every file is downloaded. No file is downloaded twice.
        """
        if isinstance(self.source, Path):
            return self.source
        return self._download_snapshot(list(patterns) or None)

    def require_fetched(self) -> None:
        """Raise `UsageError` if using the model would need a download."""
        if not isinstance(self.source, Path):
            self._download_snapshot(METADATA_FILES, offline=True)

    def _download_snapshot(self, patterns: list[str] | None, *, offline: bool = False) -> Path:
        name, _, revision = str(self.source).partition("@")
        try:
            from huggingface_hub import snapshot_download
            from huggingface_hub.utils import disable_progress_bars
        except ImportError:
            raise UsageError(
                f"{name}: to use the hub, install avflow's 'hub' extra, or for Whisper its "
                "'whisper' extra"
            ) from None
        if patterns is METADATA_FILES:
            disable_progress_bars()
        try:
            with ignore_reads():  # The hub's bookkeeping is no input of the node.
                directory = snapshot_download(
                    name,
                    revision=revision or None,
                    allow_patterns=patterns,
                    local_files_only=offline,
                )
        except (OSError, ValueError) as error:
            reason = str(error.__cause__ or error).strip().splitlines()[0]
            raise UsageError(
                f"{name}: this model is not on this machine and was not fetched ({reason}); "
                f"run 'hf download {name}', or name a file or directory"
            ) from error
        return Path(directory)
