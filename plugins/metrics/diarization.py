"""Metrics for speaker separation and diarization."""

from importlib.util import find_spec
from typing import Any

import numpy as np

from avflow import Audio, Labels, Ratio, Speakers, node, note

from ..common.filters import close_gaps
from .audio import si_sdr

MIN_SI_SDR_DB = -20.0
COLLAR_SECONDS = 0.25
VAD_FRAME_RATE = 50
MIN_PAUSE_FRAMES = 15


@node(stage="metric", better={"si_sdr": "higher", "diarisation_error": "lower"})
def separation(estimate: Speakers, reference: Speakers) -> dict[str, float | None]:
    """Compute the speakers' mean SI-SDR, and pyannote.metrics' diarization error rate in percent.

    Speakers are paired in order, and a missing or silent track scores -20 dB. A reference with no
    turns gets them from its energy. The error rate has a collar of 0.25 s on either side of each
    boundary, and includes overlapped speech.
    """
    scores = [MIN_SI_SDR_DB] * len(reference.people)
    pairs = zip(estimate.people, reference.people, strict=False)
    for index, (estimated_speaker, reference_speaker) in enumerate(pairs):
        if estimated_speaker.audio.samples.any():
            score = si_sdr(estimated_speaker.audio, reference_speaker.audio) or 0.0
            scores[index] = max(MIN_SI_SDR_DB, score)
    return {
        "si_sdr": float(np.mean(scores)),
        "diarisation_error": _compute_diarization_error(estimate, reference),
    }


def _compute_diarization_error(estimate: Speakers, reference: Speakers) -> float | None:
    if not find_spec("pyannote"):
        note("diarisation_error is blank: install avflow with its 'diarisation' extra")
        return None
    from pyannote.core import Annotation, Segment, Timeline
    from pyannote.metrics.diarization import DiarizationErrorRate

    def build_annotation(turns_by_speaker: list[Labels]) -> Any:
        annotation = Annotation()
        for speaker_index, turns in enumerate(turns_by_speaker):
            for turn in turns:
                annotation[Segment(turn.start, turn.end), speaker_index] = speaker_index
        return annotation

    reference_turns = [
        speaker.turns or detect_speech(speaker.audio) for speaker in reference.people
    ]
    audio = reference.people[0].audio
    durations = DiarizationErrorRate(collar=2 * COLLAR_SECONDS)(
        build_annotation(reference_turns),
        build_annotation([speaker.turns for speaker in estimate.people]),
        uem=Timeline([Segment(audio.start, audio.end)]),
        detailed=True,
    )
    error = durations["false alarm"] + durations["missed detection"] + durations["confusion"]
    return Ratio(100 * error, durations["total"])


def detect_speech(audio: Audio) -> Labels:
    """Return the segments within 20 dB of the mean power, with pauses under 0.3 s closed."""
    frame_length = audio.rate // VAD_FRAME_RATE
    frames = audio.samples[: len(audio) // frame_length * frame_length].reshape(-1, frame_length)
    power = np.square(frames).mean(axis=1)
    is_speech = close_gaps(power > 0.01 * power[power > 0].mean(), MIN_PAUSE_FRAMES)
    frame_labels = np.where(is_speech, "speech", "").tolist()
    segments = Labels.from_frames(frame_labels, VAD_FRAME_RATE, audio.start)
    return Labels([segment for segment in segments if segment.label])
