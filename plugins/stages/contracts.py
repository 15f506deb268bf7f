"""Each stage's inputs and result."""

from avflow import (
    Audio,
    Bigram,
    Choice,
    Decoding,
    Explanation,
    Faces,
    Features,
    Fragments,
    Labels,
    LanguageModel,
    LipCue,
    Lips,
    Pitches,
    Ratemap,
    Stage,
    StateMixtures,
    Topology,
    Video,
    Voices,
    WordModels,
    hookimpl,
)

from . import checks

MOUTH_INPUTS = {"mouth": Video, "points": Features, "confidence": Features}
FEATURE_INPUTS = {"features": Features, "confidence": Features}
LABEL_INPUTS = {"labels": Labels}
STATE_INPUTS = {"labels": Labels, "words": Labels}
NAME_INPUTS = {"utterance_id": str, "file_name": str}
POWER_INPUTS = {"speech_power": Features, "mixture_power": Features}
SEGMENT_INPUTS = dict.fromkeys(("mixture", "estimate", "speech"), Audio)
MASKER_INPUTS = dict.fromkeys(("talkers", "noise", "events", "music"), Audio)

VISEME_STAGES = {
    "lip_tracker": Stage(Lips, {"video": Video}, find_violations=checks.check_timeline),
    "features": Stage(
        Features,
        MOUTH_INPUTS,
        LABEL_INPUTS,
        defines_features=True,
        find_violations=checks.check_timeline,
    ),
    "aligner": Stage(Labels, {"audio": Audio, "words": Labels, "text": str}),
    "unary": Stage(
        Features, FEATURE_INPUTS, LABEL_INPUTS, find_violations=checks.check_distributions
    ),
    "boundary": Stage(
        Features, {"features": Features}, LABEL_INPUTS, find_violations=checks.check_probabilities
    ),
    "lm": Stage(Bigram | LanguageModel, {}, LABEL_INPUTS),
    "decoder": Stage(
        Decoding,
        {"scores": Features, "boundaries": Features, "lm": Bigram, "confidence": Features},
        LABEL_INPUTS,
        find_violations=checks.check_distributions,
    ),
}
WORD_STAGES = {
    "recogniser": Stage(Labels, {"audio": Audio}),
    "front_end": Stage(
        Features, {"audio": Audio}, defines_features=True, find_violations=checks.check_timeline
    ),
    "word_models": Stage(
        Features, FEATURE_INPUTS, STATE_INPUTS, WordModels, find_violations=checks.check_score_names
    ),
    "state_scorer": Stage(
        Features, FEATURE_INPUTS, STATE_INPUTS, find_violations=checks.check_score_names
    ),
    "fragmenter": Stage(
        Fragments,
        {
            "ratemap": Ratemap,
            "pitches": Pitches,
            "tracks": Features,
            "audio": Audio,
            "clean": Audio,
        },
        find_violations=checks.check_timeline,
    ),
    "stream_weights": Stage(
        Features,
        {"snr": Features, "confidence": Features},
        {"audio": Features, "video": Features, "words": Labels, "topology": Topology},
        find_violations=checks.check_probabilities,
    ),
    "word_decoder": Stage(
        Labels | Explanation,
        dict.fromkeys(("scores", "audio", "video", "weights", "joined"), Features)
        | {"topology": Topology, "cue": str, "ratemap": Ratemap, "fragments": Fragments}
        | {"model": StateMixtures, "lm": LanguageModel},
    ),
}
AUDIO_STAGES = {
    "mixer": Stage(
        Audio,
        {"audio": Audio, "others": Audio, "noise": Audio},
        find_violations=checks.check_audio_format,
    ),
    "separator": Stage(
        Audio,
        {"audio": Audio, "visemes": Decoding, "states": Features}
        | {"mouth": Video, "confidence": Features, "faces": Faces, "video": Video}
        | NAME_INPUTS,
        {"phones": Labels, "labels": Labels, "dev_audio": Audio, "dev_mouth": Video}
        | MASKER_INPUTS,
        find_violations=checks.check_audio_format,
    ),
    "source_separator": Stage(
        list[Audio],
        {"audio": Audio, "mouths": list[Video], "source_count": int} | NAME_INPUTS,
        {"sources": list[Audio]},
    ),
    "face_tracker": Stage(Faces, {"video": Video}),
    "lip_cue": Stage(LipCue, {"faces": Faces}, {"audio": Audio}),
    "splitter": Stage(
        Voices,
        {"audio": Audio, "faces": Faces, "example": Audio},
        MASKER_INPUTS | {"rooms": Audio},
        find_violations=checks.check_audio_format,
    ),
    "speaker_embedder": Stage(Features, {"voices": Voices}),
    "selector": Stage(Choice, {"voices": Voices, "cue": LipCue, "face": int}, {"audio": Audio}),
    "post_filter": Stage(
        Audio, {"audio": Audio, "noisy": Audio}, find_violations=checks.check_audio_format
    ),
    "segment_detector": Stage(Labels, SEGMENT_INPUTS),
    "segment_filter": Stage(
        Audio, SEGMENT_INPUTS | {"segments": Labels}, find_violations=checks.check_timeline
    ),
    "full_band": Stage(
        Features,
        {"original": Features, "mixture": Audio, "estimate": Audio, "is_model_input": bool},
        find_violations=checks.check_timeline,
    ),
    "microphone_selector": Stage(
        Features, POWER_INPUTS, find_violations=checks.check_probabilities
    ),
    "bleed_filter": Stage(
        Features,
        {"microphones": Features, "activity": Features},
        find_violations=checks.check_timeline,
    ),
    "turn_detector": Stage(Labels, {"speech_power": Features}),
    "leveler": Stage(Features, POWER_INPUTS, find_violations=checks.check_timeline),
    "metric": Stage(object, {"estimate": object, "reference": object, "mixture": Audio}),
}


@hookimpl
def avflow_stages() -> dict[str, Stage]:
    return VISEME_STAGES | WORD_STAGES | AUDIO_STAGES
