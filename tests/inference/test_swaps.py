"""Replace a step of a built-in graph with each node of its stage.

Each replacement must run, unless it is listed as one that `check` rejects.
"""

from collections import defaultdict
from dataclasses import dataclass, field
from functools import cache
from importlib.util import find_spec

import pytest

import avflow
from avflow.demo.corpus import write_corpus
from avflow.demo.voice import LEXICON_PATH
from avflow.plugin.registry import Registry

pytestmark = pytest.mark.xdist_group("swaps")


@dataclass(frozen=True)
class SwapSite:
    """A step of a built-in graph whose node is replaced."""

    graph: str
    settings: list[str]
    output_step: str
    """A step that depends on the replaced one."""
    key: str
    """The setting that names the node, such as `features.map`."""
    expected_errors: dict[str, str] = field(default_factory=dict)
    """For each node that `check` must reject, a regular expression for the message."""


WORD_SETTINGS = ["grammar={grammar_path}", "base.lip_models.with.steps=5"]
TASK_SETTINGS = [*WORD_SETTINGS, "ratio=0", "cue=none"]
STREAM_SETTINGS = ["snr=estimated", "estimator.with.steps=5", "weighting=fixed", "asynchrony=0"]
# The first three fields of a `SwapSite`.
VISEMES = "visemes", [], "accuracy"
VSEP = "vsep", ["snr=0", "method=vsep", "atoms.with.per_phone=4"], "enhanced"
AUDIO_WORDS = "audio_words", TASK_SETTINGS, "score"
LIPREADING = "lipreading", WORD_SETTINGS, "score"
FRAGMENTS = "fragments", [*TASK_SETTINGS, "variant=soft"], "score"
MULTISTREAM = "multistream", [*TASK_SETTINGS, *STREAM_SETTINGS], "score"
TWIN_HMM = "twin_hmm", [*WORD_SETTINGS, "snr=0"], "enhanced"
ENHANCER = "score_enhancer", ["condition=white", "method=neural"], "score"

MISSING_MODEL = "parameter 'model'"
MISSING_DIRECTORY = "parameter 'directory'"
FEATURE_MISMATCH = "is fitted on the features of"
MIXERS_WITHOUT_OTHERS = dict.fromkeys(["mix.echo", "mix.recordings"], "input 'others'")
DECODERS_WITHOUT_SCORES = dict.fromkeys(["hmm.decode", "examples.beam"], "input 'scores'")
SEPARATORS_WITHOUT_INPUTS = {
    "benchmark.precomputed": MISSING_DIRECTORY,
    "onnx.separator": MISSING_MODEL,
    "nmf.exemplars": "input 'phones'",
    "neural.lip_guided": "input 'mouth'",
}
LABEL_METRICS = dict.fromkeys(["metrics.label_accuracy", "metrics.word_accuracy"], "takes Labels")
AUDIO_METRICS = {
    f"metrics.{name}": "takes Audio"
    for name in ("dnsmos", "estoi", "pesq", "quality", "sdr", "si_sdr", "stoi")
}
OTHER_METRICS = {
    "metrics.rms_error": "takes Features",
    "metrics.separation": "takes Speakers",
    "metrics.word_errors": "takes str",
    "metrics.enhancement": "input 'mixture'",
    "metrics.si_sdr_improvement": "input 'mixture'",
    "metrics.source_separation": "takes list",
}

SWAP_SITES = {
    "lip_tracker": [SwapSite(*VISEMES, "lips.map")],
    "face_tracker": [SwapSite("separate", [], "speakers", "faces.map")],
    "speaker_embedder": [SwapSite("separate", [], "speakers", "embeddings.map")],
    "aligner": [SwapSite("visemes", [], "truth", "phones.map")],
    "features": [
        SwapSite(*VISEMES, "features.map", {"onnx.features": MISSING_MODEL}),
        SwapSite(*VISEMES, "change.map", {"onnx.features": MISSING_MODEL}),
    ],
    "unary": [SwapSite(*VISEMES, "unary.fit", {"onnx.scorer": MISSING_MODEL})],
    "boundary": [SwapSite(*VISEMES, "boundary.fit")],
    "lm": [
        SwapSite(*VISEMES, "lm.fit", dict.fromkeys(["lm.ngram", "lm.read"], "takes Bigram")),
    ],
    "word_models": [SwapSite(*LIPREADING, "base.models.fit")],
    "decoder": [SwapSite(*VISEMES, "decode.map")],
    "front_end": [
        SwapSite(*AUDIO_WORDS, "base.mfcc.map", {"frontend.ratemap": FEATURE_MISMATCH}),
        SwapSite(*AUDIO_WORDS, "task.mfcc.map", {"frontend.ratemap": FEATURE_MISMATCH}),
        SwapSite(*FRAGMENTS, "front.ratemap.map", {"frontend.mfcc": "takes Ratemap"}),
        SwapSite(*FRAGMENTS, "front.clean_ratemap.map", {"frontend.mfcc": FEATURE_MISMATCH}),
    ],
    "state_scorer": [
        SwapSite(*FRAGMENTS, "front.models.fit", {"hmm.network": "takes StateMixtures"}),
        SwapSite(*LIPREADING, "base.lip_models.fit"),
    ],
    "fragmenter": [
        SwapSite(*FRAGMENTS, "front.fragments.map", {"fragments.oracle": "input 'clean'"})
    ],
    "word_decoder": [
        SwapSite(
            *AUDIO_WORDS,
            "words.map",
            {"fragments.decode": "input 'ratemap'", "streams.decode": "input 'video'"},
        ),
        SwapSite(
            *MULTISTREAM,
            "words.map",
            DECODERS_WITHOUT_SCORES | {"fragments.decode": "input 'ratemap'"},
        ),
        SwapSite(
            *FRAGMENTS, "decode.map", DECODERS_WITHOUT_SCORES | {"streams.decode": "input 'video'"}
        ),
    ],
    "mixer": [
        SwapSite(*VSEP, "noisy.map", MIXERS_WITHOUT_OTHERS | {"mix.add": "input 'noise'"}),
        SwapSite(*AUDIO_WORDS, "task.noisy.map", MIXERS_WITHOUT_OTHERS),
    ],
    "separator": [
        SwapSite(
            *VSEP,
            "atoms.fit",
            {
                "benchmark.precomputed": MISSING_DIRECTORY,
                "onnx.separator": MISSING_MODEL,
                "twin.spectra": "input 'states'",
            },
        ),
        SwapSite(
            *TWIN_HMM,
            "spectra.fit",
            SEPARATORS_WITHOUT_INPUTS,
        ),
        SwapSite(
            *ENHANCER,
            "enhanced.map",
            SEPARATORS_WITHOUT_INPUTS | {"twin.spectra": "input 'labels'"},
        ),
    ],
    "splitter": [SwapSite("general_separator", [], "clean.enhanced", "separator.fit")],
    # These need a corpus of mixtures, and `test_benchmarks.py` runs each of them.
    "source_separator": [],
    "metric": [
        SwapSite("visemes", [], "score", "score.map", AUDIO_METRICS | OTHER_METRICS),
        SwapSite(*ENHANCER, "score.map", LABEL_METRICS | OTHER_METRICS),
        SwapSite(*AUDIO_WORDS, "score.map", AUDIO_METRICS | OTHER_METRICS),
    ],
}


@cache
def group_nodes_by_stage():
    nodes_by_stage = defaultdict(list)
    for node in Registry().list_nodes(print):
        if node.options.stage is not None:
            nodes_by_stage[node.options.stage].append(node)
    return nodes_by_stage


def list_swaps(*, valid):
    """Return the (site, node) parameters of the valid swaps, or of the invalid ones."""
    swaps = []
    for stage, sites in SWAP_SITES.items():
        for site in sites:
            for node in group_nodes_by_stage()[stage]:
                if node.name.startswith("neural.") and node.trainable and not find_spec("torch"):
                    continue
                if node.name == "metrics.pesq" and not find_spec("pesq"):
                    continue
                if node.name == "metrics.dnsmos" and not find_spec("speechmos"):
                    continue
                if node.name == "lips.yunet":  # It downloads a model, and is tested on real faces.
                    continue
                if valid == (node.name not in site.expected_errors):
                    test_id = f"{site.graph} {site.key}={node.name}"
                    swaps.append(pytest.param(site, node, id=test_id))
    return swaps


@pytest.fixture(scope="module")
def corpus_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("swaps")
    (directory / "grammar.txt").write_text("words+: *")
    write_corpus(directory, train=6, dev=2, test=2)
    return directory


def load_swapped_graph(site, node, corpus_directory):
    """Load the site's graph with `node`, and with one test utterance as its only output."""
    step = site.key.rpartition(".")[0]
    settings = [
        setting.format(grammar_path=corpus_directory / "grammar.txt")
        for setting in site.settings
        if not setting.startswith(f"{step}.with")
    ]
    settings.append(f"{site.key}={node.name}")
    parameters = {"steps": 1, "snr_db": 0, "per_phone": 4, "scenes_per_step": 1}
    if node.options.stage == "aligner":
        parameters["lexicon"] = LEXICON_PATH
    for name, value in parameters.items():
        if name in node.parameters:
            settings.append(f"{step}.with.{name}={value}")
    settings.append(f"outputs=[{{step: {site.output_step}, split: test, first: 1}}]")
    return avflow.load(site.graph, settings, cache=corpus_directory / "cache", jobs=1)


def test_every_stage_with_several_nodes_has_a_swap_site():
    stages = {stage for stage, nodes in group_nodes_by_stage().items() if len(nodes) > 1}
    assert stages - SWAP_SITES.keys() == set()


@pytest.mark.parametrize(("site", "node"), list_swaps(valid=True))
def test_valid_swap_runs_to_completion(corpus_directory, site, node):
    flow = load_swapped_graph(site, node, corpus_directory)
    result = flow.run(corpus_directory).compute()
    assert [str(failure) for failure in result.failures] == []
    assert result.complete


@pytest.mark.parametrize(("site", "node"), list_swaps(valid=False))
def test_check_rejects_invalid_swap_and_names_the_cause(corpus_directory, site, node):
    flow = load_swapped_graph(site, node, corpus_directory)
    with pytest.raises(avflow.UsageError, match=site.expected_errors[node.name]):
        flow.check(corpus_directory)


def test_check_rejects_scorer_without_gaussians_when_no_corpus_is_given():
    with pytest.raises(avflow.UsageError, match="takes StateMixtures"):
        avflow.check("fragments", set=["front.models.fit=hmm.network"])
