"""The built-in corpus readers, with one module for each layout."""

from collections.abc import Mapping

from ...plugin.hooks import CorpusReader, hookimpl
from . import avse, directory, grid, kaldi, lhotse, lrs, manifest, mixtures, voicebank, voxceleb


@hookimpl
def avflow_corpus_readers() -> Mapping[str, CorpusReader]:
    """Return the readers in the order of detection, from specific to general."""
    return {
        "kaldi": CorpusReader(kaldi.detect_kaldi, kaldi.read_kaldi),
        "lhotse": CorpusReader(lhotse.detect_lhotse, lhotse.read_lhotse),
        "manifest": CorpusReader(manifest.detect_manifest, manifest.read_manifest),
        "mixtures": CorpusReader(mixtures.detect_mixtures, mixtures.read_mixtures),
        "avse": CorpusReader(avse.detect_avse, avse.read_avse),
        "voicebank": CorpusReader(voicebank.detect_voicebank, voicebank.read_voicebank),
        "voxceleb": CorpusReader(voxceleb.detect_voxceleb, voxceleb.read_voxceleb),
        "lrs": CorpusReader(lrs.detect_lrs, lrs.read_lrs),
        "grid": CorpusReader(grid.detect_grid, grid.read_grid),
        "directory": CorpusReader(directory.detect_directory, directory.read_directory),
    }
