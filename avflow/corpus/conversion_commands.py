"""Parse the shell commands in Kaldi's and Lhotse's manifests. No command is ever run.

A command that only decodes one file, and perhaps selects a track or a channel, stands for that
file. Each program has a list of accepted arguments, so that an unknown one is never ignored.
"""

import re
import shlex
from collections.abc import Callable, Collection
from dataclasses import dataclass, replace
from pathlib import PurePosixPath

SHELL_OPERATOR = re.compile(r"[();<>|&]+")
NULL_REDIRECTION = re.compile(r"\s(2>|<)\s*/dev/null(?=\s|\||$)")
STANDARD_INPUT = ("-", "pipe:", "pipe:0", "/dev/stdin")
STANDARD_OUTPUT = ("-", "pipe:", "pipe:1", "/dev/stdout")

SOX_FLAGS = "-q -D -R -G -V -V0 -V1 -V2 -V3 --no-dither --no-show-progress --ignore-length".split()
SOX_FORMAT_OPTIONS = "-t -r -b -e -c --type --rate --bits --encoding --channels".split()
SOX_EFFECT = re.compile(
    r"(?:rate(?: -[qlmhv])?(?: [\d.]+k?)?|dither|remix (?P<channel>[1-9]\d?)"
    r"|(?P<downmix>channels 1|remix -))(?: |$)"
)
FLAC_FLAGS = "-c -d -s -f --stdout --decode --silent --totally-silent --force".split()
FFMPEG_FLAGS = "-nostdin -hide_banner -nostats -y -vn -sn -dn -bitexact -copyts".split()
FFMPEG_GLOBAL_OPTIONS = "-v -loglevel -threads".split()
FFMPEG_FORMAT_OPTIONS = (
    "-f -ar -ac -acodec -c:a -codec:a -sample_fmt -ab -b:a -map_metadata".split()
)
FFMPEG_SELECTION_OPTIONS = "-map -map_channel -af -filter:a".split()
# With a sample index, it pads audio that starts after the video, as avflow's own decoder does.
FFMPEG_ALIGNMENT_FILTER = "aresample=async=1:first_pts="

type Option = tuple[str, str]


@dataclass(frozen=True)
class AudioEntry:
    """A file, and the part of its audio that a manifest's entry selects.

    Attributes:
        track: The index of an audio track, or None for the default track.
        channel: The index of a channel, or None for all channels.
        is_mono: The entry has already reduced the audio to one channel.
    """

    path: str
    track: int | None = None
    channel: int | None = None
    is_mono: bool = False

    def select_channel(self, channel: int) -> AudioEntry:
        if not self.is_mono:
            return replace(self, channel=channel, is_mono=True)
        if channel != 0:
            raise ValueError(f"the audio is mono, so its channel index must be 0, got {channel}")
        return self

    def format_channel(self) -> str:
        """Return the value of a corpus's `channel` column."""
        channel = "" if self.channel is None else str(self.channel)
        return channel if self.track is None else f"{self.track}:{channel}"


def parse_conversion_command(command: str) -> AudioEntry:
    """Return the audio that the pipeline `command` would write to its standard output.

    Raises:
        ValueError: If it does anything but decode one file. The message names the argument.
    """
    source = None
    for program, *arguments in _split_pipeline(command):
        parse_arguments = PROGRAM_PARSERS.get(PurePosixPath(program).name)
        if parse_arguments is None:
            raise ValueError(
                f"the program must be one of {', '.join(PROGRAM_PARSERS)}, got '{program}'"
            )
        source = parse_arguments(arguments, source)
    assert source is not None
    return source


def _split_pipeline(command: str) -> list[list[str]]:
    lexer = shlex.shlex(NULL_REDIRECTION.sub("", command), posix=True, punctuation_chars=True)
    lexer.whitespace_split = True
    lexer.commenters = ""
    stages: list[list[str]] = [[]]
    for token in lexer:
        if token == "|":
            stages.append([])
        elif SHELL_OPERATOR.fullmatch(token):
            raise ValueError(f"the shell operator '{token}' is not supported")
        else:
            stages[-1].append(token)
    if not all(stages):
        raise ValueError("a stage of the pipeline is empty")
    return stages


def _split_options(
    arguments: list[str], flags: Collection[str], value_options: Collection[str]
) -> tuple[list[Option], list[str]]:
    """Return the leading options with their values, without flags, and the other arguments."""
    options = []
    remaining = list(arguments)
    while remaining and remaining[0].startswith("-") and remaining[0] != "-":
        name = remaining.pop(0)
        if name in value_options and remaining:
            options.append((name, remaining.pop(0)))
        elif name not in flags:
            raise ValueError(f"the option '{name}' is not supported in that position")
    return options, remaining


def _resolve_input(names: list[str], piped_source: AudioEntry | None) -> AudioEntry:
    """Return the input of a stage: a file for the first stage, and else the previous stage."""
    if piped_source is not None:
        if len(names) > 1 or not set(names) <= set(STANDARD_INPUT):
            raise ValueError(f"a later stage must read standard input, got {names}")
        return piped_source
    if len(names) != 1 or names[0] in STANDARD_INPUT:
        raise ValueError(f"expected one input file, got {names}")
    return AudioEntry(names[0])


def _require_standard_output(names: list[str]) -> None:
    if len(names) != 1 or names[0] not in STANDARD_OUTPUT:
        raise ValueError(f"expected one input, and standard output as the output, got {names}")


def _parse_cat(arguments: list[str], piped_source: AudioEntry | None) -> AudioEntry:
    _, names = _split_options(arguments, (), ())
    return _resolve_input(names, piped_source)


def _parse_flac(arguments: list[str], piped_source: AudioEntry | None) -> AudioEntry:
    names = []
    for argument in arguments:
        if not (argument in FLAC_FLAGS or re.fullmatch("-[cdsf]+", argument)):
            names.append(argument)
    return _parse_cat(names, piped_source)


def _parse_sph2pipe(arguments: list[str], piped_source: AudioEntry | None) -> AudioEntry:
    options, remaining = _split_options(arguments, ["-p"], ["-f", "-c"])
    later_options, extra_names = _split_options(remaining[1:], ["-p"], ["-f", "-c"])
    source = _resolve_input(remaining[:1] + extra_names, piped_source)
    channel_number = dict(options + later_options).get("-c")
    if channel_number is None:
        return source
    if channel_number not in ("1", "2"):
        raise ValueError(f"the option '-c' must be 1 or 2, got '{channel_number}'")
    return source.select_channel(int(channel_number) - 1)


def _parse_sox(arguments: list[str], piped_source: AudioEntry | None) -> AudioEntry:
    # Before the input, a format option would override the file's header.
    _, remaining = _split_options(arguments, SOX_FLAGS, ["-t", "--type"])
    source = _resolve_input(remaining[:1], piped_source)
    output_options, remaining = _split_options(remaining[1:], SOX_FLAGS, SOX_FORMAT_OPTIONS)
    _require_standard_output(remaining[:1])

    effects = " ".join(remaining[1:])
    while effects:
        match = SOX_EFFECT.match(effects)
        if match is None:
            raise ValueError(f"the effect '{effects}' is not supported")
        if match["channel"]:
            source = source.select_channel(int(match["channel"]) - 1)
        elif match["downmix"]:
            source = replace(source, is_mono=True)
        effects = effects[match.end() :]
    if {("-c", "1"), ("--channels", "1")}.intersection(output_options):
        source = replace(source, is_mono=True)
    return source


def _parse_ffmpeg(arguments: list[str], piped_source: AudioEntry | None) -> AudioEntry:
    if "-i" not in arguments:
        raise ValueError("expected the option '-i'")
    input_index = arguments.index("-i") + 1
    _, names = _split_options(
        arguments[: input_index - 1], FFMPEG_FLAGS, [*FFMPEG_GLOBAL_OPTIONS, "-f"]
    )
    source = _resolve_input(names + arguments[input_index : input_index + 1], piped_source)
    value_options = FFMPEG_GLOBAL_OPTIONS + FFMPEG_FORMAT_OPTIONS + FFMPEG_SELECTION_OPTIONS
    options, remaining = _split_options(arguments[input_index + 1 :], FFMPEG_FLAGS, value_options)
    _, extra_names = _split_options(remaining[1:], FFMPEG_FLAGS, FFMPEG_GLOBAL_OPTIONS)
    _require_standard_output(remaining[:1] + extra_names)

    selections = [option for option in options if option[0] in FFMPEG_SELECTION_OPTIONS]
    if len(dict(selections)) < len(selections):
        raise ValueError("an option that selects a track or a channel is repeated")
    for name, value in selections:
        source = _apply_ffmpeg_selection(source, name, value)
    if ("-ac", "1") in options:
        source = replace(source, is_mono=True)
    return source


def _apply_ffmpeg_selection(source: AudioEntry, name: str, value: str) -> AudioEntry:
    if name == "-map":
        match = re.fullmatch(r"0:a(?::(\d\d?))?", value)
        if match is None:
            raise ValueError(f"the option '-map' must be 0:a:TRACK, got '{value}'")
        return replace(source, track=int(match[1])) if match[1] else source
    if name == "-map_channel":
        match = re.fullmatch(r"0\.0\.(\d\d?)", value)
        if match is None:
            raise ValueError(f"the option '-map_channel' must be 0.0.CHANNEL, got '{value}'")
        return replace(source, track=0).select_channel(int(match[1]))
    for audio_filter in value.split(","):
        match = re.fullmatch(r"pan=(?:mono|1c)\|c0=c(\d\d?)", audio_filter)
        if match:
            source = source.select_channel(int(match[1]))
        elif not re.fullmatch(rf"{FFMPEG_ALIGNMENT_FILTER}-?\d+", audio_filter):
            raise ValueError(f"the filter '{audio_filter}' is not supported")
    return source


PROGRAM_PARSERS: dict[str, Callable[[list[str], AudioEntry | None], AudioEntry]] = {
    "cat": _parse_cat,
    "ffmpeg": _parse_ffmpeg,
    "flac": _parse_flac,
    "sox": _parse_sox,
    "sph2pipe": _parse_sph2pipe,
}
