"""Choose the masker of the two-talker task."""

import numpy as np

from avflow import Audio, AvflowError, Labels, Many, Masker, node, note

from ..common.words import Position, get_words_by_position
from .noise import align_masker


@node
def masker(
    audio: Audio,
    words: Labels,
    others: Many[Audio],
    transcripts: Many[Labels],
    speaker: str,
    gender: str | None = None,
    *,
    rng: np.random.Generator,
    differing: tuple[Position, ...] = (2, 4, 5),
) -> Masker:
    """Choose another utterance, align it to overlap this one fully, and name their pairing.

    Each pairing that the corpus has is equally likely: the same talker, the same gender, or a
    different gender. With no `gender` column, the last two are one.

    differing: the positions at which its words must differ. GRID's color, letter and digit.
    """
    indices_by_pairing = _group_by_pairing(others, speaker, gender)
    if not indices_by_pairing:
        raise AvflowError("'others' is empty: the split has no other utterance to mix in")
    pairing = sorted(indices_by_pairing)[rng.integers(len(indices_by_pairing))]
    candidates = indices_by_pairing[pairing]

    item_ids = others.column("id")
    transcript_indices = {item_id: index for index, item_id in enumerate(transcripts.column("id"))}
    target_words = get_words_by_position(words, differing)
    best_index, min_shared_count = candidates[0], len(differing) + 1
    for index in rng.permutation(candidates).tolist():
        if min_shared_count == 0:
            break
        if item_ids[index] not in transcript_indices:
            continue
        transcript = transcripts[transcript_indices[item_ids[index]]]
        word_pairs = zip(target_words, get_words_by_position(transcript, differing), strict=True)
        shared_count = sum(1 for word, other_word in word_pairs if word and word == other_word)
        if shared_count < min_shared_count:
            best_index, min_shared_count = index, shared_count
    if min_shared_count:
        note("the masker shares a keyword with the target, because every other utterance does")
    samples = align_masker(audio, others[best_index])
    return Masker(Audio(samples, audio.rate, audio.start), pairing)


def _group_by_pairing(
    others: Many[Audio], speaker: str, gender: str | None
) -> dict[str, list[int]]:
    """Return the indices of `others`, grouped by their speaker's relation to the target's."""
    speakers = others.column("speaker")
    genders = others.column("gender") if gender else [""] * len(others)
    indices_by_pairing: dict[str, list[int]] = {}
    for index, (other_speaker, other_gender) in enumerate(zip(speakers, genders, strict=True)):
        if other_speaker == speaker:
            pairing = "same talker"
        elif not other_gender:
            pairing = "different talker"
        elif other_gender.lower() == str(gender).lower():
            pairing = "same gender"
        else:
            pairing = "different gender"
        indices_by_pairing.setdefault(pairing, []).append(index)
    return indices_by_pairing
