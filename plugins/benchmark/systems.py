"""The systems that every benchmark includes: the unprocessed mixture, and an avflow model."""

from pathlib import Path

from avflow import GENERAL_MODEL, Audio, Faces, Model, Video, node, note

from ..common.models import load_cached_model


@node(stage="separator")
def unprocessed(audio: Audio) -> Audio:
    """Return the audio unchanged. An 8 kHz file stays at 8 kHz, where papers score it."""
    return audio.at_source_rate()


@node(stage="source_separator")
def unprocessed_sources(audio: Audio, source_count: int = 2) -> list[Audio]:
    """Return the mixture as the estimate of each source."""
    return [audio.at_source_rate()] * source_count


@node(stage="source_separator")
def model_sources(
    audio: Audio,
    mouths: list[Video] | None = None,
    source_count: int = 2,
    *,
    model: Path = GENERAL_MODEL,
) -> list[Audio]:
    """Separate with a model file: by default the general one.

    With mouths, estimate N is the result of `enhance --face N` with all of them in view. Without,
    the estimates are the two sources of the model's audio-only separator.

    model: a file from `avflow fit`.
    """
    loaded_model = load_cached_model(model)
    if mouths and not _has_stage(loaded_model, "face_tracker"):
        return [loaded_model.apply("enhance", audio, mouth) for mouth in mouths]
    if mouths:
        faces = _track_faces(loaded_model, mouths)
        if len(faces.people) == len(mouths):
            return [
                loaded_model.apply(
                    "enhance", audio, stages={"face_tracker": faces}, columns={"face": number}
                )
                for number in range(1, len(mouths) + 1)
            ]
        note("a source's video has no face, so the mixture is separated from its audio alone")
    voices = loaded_model.apply(
        "enhance", audio, stages={"face_tracker": None}, until_stage="splitter"
    )
    estimates = [voices.first, voices.second]
    if source_count > len(estimates):
        note("the model separates two sources, so the mixture is the estimate of the others")
        estimates += [audio] * (source_count - len(estimates))
    return estimates


def _has_stage(model: Model, stage_name: str) -> bool:
    nodes = [model.registry.get_node(step["node"]) for step in model.header["steps"]]
    return any(step_node.options.stage == stage_name for step_node in nodes)


def _track_faces(model: Model, videos: list[Video]) -> Faces:
    """Return the first face of each video that has one."""
    people = []
    for video in videos:
        people += model.apply("enhance", video=video, until_stage="face_tracker").people[:1]
    return Faces(people)
