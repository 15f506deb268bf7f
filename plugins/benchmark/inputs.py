"""Collect a mixture's numbered columns into lists."""

from avflow import Audio, Video, node


@node
def gather_sources(
    source1: Audio, source2: Audio | None = None, source3: Audio | None = None
) -> list[Audio]:
    """List the reference sources. An 8 kHz file stays at 8 kHz, where papers score it."""
    sources = (source1, source2, source3)
    return [source.at_source_rate() for source in sources if source is not None]


@node
def count_sources(sources: list[Audio]) -> int:
    """Count the sources, so that a system gets their number without the references."""
    return len(sources)


@node
def gather_mouths(
    mixture: Audio,
    mouth1: Video | None = None,
    mouth2: Video | None = None,
    mouth3: Video | None = None,
) -> list[Video]:
    """List the sources' videos, trimmed to the mixture. An audio-only corpus has none."""
    videos = (mouth1, mouth2, mouth3)
    return [video.slice(mixture.start, mixture.end) for video in videos if video is not None]
