"""Number and name the speakers of a file, across its microphones."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import count

import numpy as np

from ..export.cues import TimedWord
from ..support.errors import UsageError
from ..support.notes import NoteCallback

# A speaker who has less of a microphone's speech is taken for a diarization error.
MIN_SPEECH_FRACTION = 0.1


@dataclass(frozen=True)
class SpeakerAssignment:
    """The speakers of one microphone, as indices from 0."""

    primary: int
    """The microphone's own speaker, who gets all its speech except that of `secondary`."""
    secondary: list[int]
    """The speakers who share it, because they have no microphone of their own."""


def assign_speakers(
    speech_fractions: Sequence[Mapping[int, float]], speaker_count: int
) -> list[SpeakerAssignment]:
    """Match each microphone to a different speaker.

    Args:
        speech_fractions: For each microphone, the fraction of its speech that the graph assigned
            to each speaker.
        speaker_count: The number of speakers that the graph found. A microphone that matches none
            of them gets a new index.
    """
    # Imported here, because it loads much of SciPy.
    from scipy.optimize import linear_sum_assignment

    fractions = np.zeros((len(speech_fractions), speaker_count))
    for row, fraction_by_speaker in zip(fractions, speech_fractions, strict=True):
        row[list(fraction_by_speaker)] = list(fraction_by_speaker.values())
    fractions[fractions < MIN_SPEECH_FRACTION] = 0
    primary_speakers = {
        int(microphone_index): int(speaker_index)
        for microphone_index, speaker_index in zip(*linear_sum_assignment(-fractions), strict=True)
        if fractions[microphone_index, speaker_index]
    }

    new_indices = count(speaker_count)
    assignments = []
    for microphone_index, row in enumerate(fractions):
        secondary = sorted(set(np.flatnonzero(row).tolist()) - set(primary_speakers.values()))
        primary = primary_speakers.get(microphone_index)
        if primary is None:
            primary = next(new_indices)
        assignments.append(SpeakerAssignment(primary, secondary))
    return assignments


def renumber_speakers(assignments: Sequence[SpeakerAssignment], face_count: int) -> dict[int, int]:
    """Return the final index of each face, and of each other speaker in `assignments`.

    A face keeps its index. The others follow in the order of their microphones.
    """
    indices = list(range(face_count))
    for assignment in assignments:
        indices += [assignment.primary, *assignment.secondary]
    return {index: final_index for final_index, index in enumerate(dict.fromkeys(indices))}


def merge_words(words_by_microphone: Sequence[list[TimedWord]]) -> list[TimedWord]:
    """Return all microphones' words in time order, with `person` as `assign_speakers` decides."""
    if len(words_by_microphone) == 1:
        return words_by_microphone[0]
    fractions = []
    for words in words_by_microphone:
        fraction_by_speaker: dict[int, float] = defaultdict(float)
        for word in words:
            if word["person"]:
                fraction_by_speaker[word["person"] - 1] += 1 / len(words)
        fractions.append(fraction_by_speaker)
    face_count = max(
        (word.get("face_count", 0) for words in words_by_microphone for word in words), default=0
    )
    last_index = max(max(by_speaker, default=-1) for by_speaker in fractions)
    assignments = assign_speakers(fractions, max(face_count, last_index + 1))
    final_indices = renumber_speakers(assignments, face_count)

    merged = []
    for words, assignment in zip(words_by_microphone, assignments, strict=True):
        for word in words:
            index = assignment.primary
            if word["person"] and word["person"] - 1 in assignment.secondary:
                index = word["person"] - 1
            merged.append(word | {"person": final_indices[index] + 1})
    return sorted(merged, key=lambda word: word["start"])


def name_speakers(
    words: Sequence[TimedWord], names: Sequence[str], on_note: NoteCallback
) -> list[TimedWord]:
    """Return `words`, each with its `person`'s entry of `names` as `name`."""
    report_unused_names(names, max((word["person"] or 0 for word in words), default=0), on_note)
    name_by_person = dict(enumerate(names, start=1))
    return [word | {"name": name_by_person.get(word["person"])} for word in words]


def parse_speaker_names(speaker_names: str | Iterable[str]) -> list[str]:
    """Return the names in a sequence or a comma-separated string. An empty name skips a speaker.

    Raises:
        UsageError: If a name is repeated or has a control character.
    """
    if isinstance(speaker_names, str):
        speaker_names = speaker_names.split(",") if speaker_names else []
    names = [" ".join(name.split()) for name in speaker_names]
    folded_names = [name.casefold() for name in names]
    for name in filter(None, names):
        if folded_names.count(name.casefold()) > 1:
            raise UsageError(f"speaker names must be distinct, got '{name}' more than once")
        if any(character < " " for character in name):
            raise UsageError(f"speaker names must have no control characters, got {name!r}")
    return names


def build_count_settings(speaker_count: int | None) -> list[str]:
    """Return the graph's override for `speaker_count`, if it is given.

    Raises:
        UsageError: If it is less than 1.
    """
    if speaker_count is None:
        return []
    if speaker_count < 1:
        raise UsageError(f"speaker_count must be at least 1, got {speaker_count}")
    return [f"speaker_count={speaker_count}"]


def report_count_mismatch(
    found_count: int, speaker_count: int | None, on_note: NoteCallback
) -> None:
    if speaker_count and found_count != speaker_count:
        on_note(f"speaker_count is {speaker_count}, but the output has speech of {found_count}")


def report_unused_names(names: Sequence[str], speaker_count: int, on_note: NoteCallback) -> None:
    unused_names = list(filter(None, names[speaker_count:]))
    if unused_names:
        on_note(
            f"the speaker count is {speaker_count}, so no one is named {', '.join(unused_names)}"
        )
