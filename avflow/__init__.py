"""A dataflow framework for audio-visual speech. This module is the public API, also for plugins."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from .support.version import VERSION

if TYPE_CHECKING:
    from .algorithms.face_clustering import Gallery
    from .algorithms.hmm_compiler import REJECTED
    from .api import check, fit, load, run
    from .export.comparison import compare
    from .export.result import Result
    from .export.toolkits import export_corpus
    from .flows.flow import Flow
    from .inference.built_in import GENERAL_MODEL
    from .inference.enhancing import enhance
    from .inference.model import Model, load_model
    from .inference.recognizing import recognize
    from .inference.separating import separate
    from .inference.transcribing import transcribe
    from .media.lazy import open_audio, open_video
    from .plugin.hooks import Codec, CorpusReader, CorpusTable, Event, hookimpl
    from .plugin.loading import get_device, per_process
    from .plugin.nodes import node
    from .plugin.pretrained import Pretrained
    from .plugin.requirements import Requires
    from .plugin.stages import Stage
    from .plugin.validation import Validate
    from .support.errors import AvflowError, MediaError, UsageError
    from .support.notes import note
    from .support.text import read_text
    from .types.faces import Face, Faces, MouthRegions
    from .types.fragments import Explanation, Fragments, Pitches, Ratemap
    from .types.gaussians import Gaussians, StateMixtures
    from .types.grammar import Slot
    from .types.labels import SILENCES, Labels, Segment
    from .types.language_model import LanguageModel
    from .types.many import Many
    from .types.pieces import Piece
    from .types.ratio import Ratio
    from .types.results import Bigram, Decoding, File, Lips, Masker, Picture, Table
    from .types.signals import Array, Audio, Features, Seconds, Video
    from .types.spectra import Stft
    from .types.topology import Network, Topology, WordModels
    from .types.voices import Choice, LipCue, Speaker, Speakers, Voices

__version__ = VERSION

# Names are imported on first use, so that the command line starts quickly and can limit
# NumPy's threads before NumPy loads.
_NAMES_BY_MODULE = {
    "algorithms.face_clustering": "Gallery",
    "algorithms.hmm_compiler": "REJECTED",
    "api": "check fit load run",
    "export.comparison": "compare",
    "export.result": "Result",
    "export.toolkits": "export_corpus",
    "flows.flow": "Flow",
    "inference.built_in": "GENERAL_MODEL",
    "inference.enhancing": "enhance",
    "inference.model": "Model load_model",
    "inference.recognizing": "recognize",
    "inference.separating": "separate",
    "inference.transcribing": "transcribe",
    "media.lazy": "open_audio open_video",
    "plugin.hooks": "Codec CorpusReader CorpusTable Event hookimpl",
    "plugin.loading": "get_device per_process",
    "plugin.nodes": "node",
    "plugin.pretrained": "Pretrained",
    "plugin.requirements": "Requires",
    "plugin.stages": "Stage",
    "plugin.validation": "Validate",
    "support.errors": "AvflowError MediaError UsageError",
    "support.notes": "note",
    "support.text": "read_text",
    "types.faces": "Face Faces MouthRegions",
    "types.fragments": "Explanation Fragments Pitches Ratemap",
    "types.gaussians": "Gaussians StateMixtures",
    "types.grammar": "Slot",
    "types.labels": "SILENCES Labels Segment",
    "types.language_model": "LanguageModel",
    "types.many": "Many",
    "types.pieces": "Piece",
    "types.ratio": "Ratio",
    "types.results": "Bigram Decoding File Lips Masker Picture Table",
    "types.signals": "Array Audio Features Seconds Video",
    "types.spectra": "Stft",
    "types.topology": "Network Topology WordModels",
    "types.voices": "Choice LipCue Speaker Speakers Voices",
}
_MODULE_BY_NAME = {
    name: module for module, names in _NAMES_BY_MODULE.items() for name in names.split()
}
__all__ = sorted(_MODULE_BY_NAME)


def __getattr__(name: str) -> Any:
    if name not in _MODULE_BY_NAME:
        raise AttributeError(f"module 'avflow' has no attribute '{name}'")
    return getattr(import_module(f".{_MODULE_BY_NAME[name]}", __name__), name)


def __dir__() -> list[str]:
    return __all__
