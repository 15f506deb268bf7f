"""Every built-in node passes the conformance kit."""

from functools import cache
from importlib.util import find_spec

import numpy as np
import pytest

from avflow import GENERAL_MODEL, Labels, Speaker, Speakers, Table
from avflow.demo.examples import create_example
from avflow.demo.voice import LEXICON_PATH
from avflow.plugin.registry import Registry
from avflow.testing import check_node
from avflow_plugins import fragments, frontend, hmm, streams, sync
from avflow_plugins.hmm.embedded import GRID_GRAMMAR

# These need a file, a download or real faces, and have tests of their own.
EXCLUDED_PREFIXES = (
    "benchmark.precomputed",
    "lips.yunet",
    "metrics.dnsmos",
    "neural.landmarks",
    "neural.speaker_embedder",
    "onnx.",
    "prepare.mouth",
    "sync.clips",
    "whisper.",
)
NODES = [
    node.name
    for node in Registry().list_nodes(print)
    if node.target.__module__.startswith("avflow_plugins")
    and not node.name.startswith(EXCLUDED_PREFIXES)
]
TORCH_NODES = ("neural.denoiser", "neural.lip_guided", "neural.separator", "neural.splitter")
CLIPS = [create_example(seed) for seed in range(6)]


def get_column(name):
    return [clip[name] for clip in CLIPS]


@cache
def build_extra_inputs(grammar):
    """Return the inputs that no stage declares, by node or by plugin."""
    rng = np.random.default_rng(0)
    ratemaps = [frontend.ratemap(audio) for audio in get_column("audio")]
    model = hmm.words.fit(ratemaps, get_column("words"), rng=rng, grammar=grammar, components=1)
    scores, topology = [model(ratemap) for ratemap in ratemaps], [model.topology]
    states = [
        hmm.align(state_scores, *topology, words)
        for state_scores, words in zip(scores, get_column("words"), strict=True)
    ]
    snr = list(map(streams.true_snr, get_column("estimate"), get_column("audio"), strict=True))
    pitches = [fragments.candidates(audio) for audio in get_column("audio")]
    tracks = fragments.tracker.fit(pitches, rng=rng)(pitches[0])
    grouped = fragments.group(ratemaps[0], pitches[0], tracks)
    decoding = {"ratemap": ratemaps, "fragments": [grouped], "model": [model], "topology": topology}
    explanation = fragments.decode(*(values[0] for values in decoding.values()))
    decoding |= {"pitches": pitches, "tracks": [tracks], "explanation": [explanation], "video": []}
    audio_inputs = {"audio": get_column("estimate"), "clean": get_column("audio")}
    labels = {"estimate": get_column("labels"), "reference": get_column("labels")}
    cues = list(map(sync.motion, get_column("faces")))
    selector = sync.select.fit(get_column("audio"), cues)
    evidence = [
        sync.evidence(voices, cue, selector)
        for voices, cue in zip(get_column("voices"), cues, strict=True)
    ]
    sync_inputs = {"cue": cues, "selector": [selector], "evidence": evidence}
    sync_inputs["embeddings"] = list(map(sync.speaker_embeddings, get_column("voices")))
    sync_inputs["cast"] = [sync.cast(get_column("faces"), evidence, sync_inputs["embeddings"])]
    speakers = [Speakers([Speaker(audio, Labels([]))]) for audio in get_column("audio")]
    source_lists = [get_column("audio")[:1]]
    mixture = {"mixture": get_column("estimate")}
    texts = {"estimate": ["one two"], "reference": ["one"]}
    return {
        "benchmark": mixture | {"source1": get_column("audio"), "sources": source_lists},
        "metrics.enhancement": mixture,
        "metrics.si_sdr_improvement": mixture,
        "metrics.source_separation": mixture
        | {"estimate": source_lists, "reference": source_lists},
        "metrics.word_errors": texts,
        "metrics.frequent_word_errors": texts,
        "sync": sync_inputs,
        "words.attributed": {"speakers": speakers},
        "words.speaker_text": {"words": [Table([{"text": "hello", "person": 1}])] * len(CLIPS)},
        "post.without_rivals": {"speech": get_column("audio"), "kept": get_column("audio")},
        "metrics.separation": {"estimate": speakers, "reference": speakers},
        "hmm": {"features": ratemaps, "scores": scores, "topology": topology, "labels": states},
        "streams": {"audio": scores, "video": scores, "topology": topology, "snr": snr},
        "streams.true_snr": audio_inputs,
        "fragments": decoding | audio_inputs,
        "twin": {"labels": states, "states": [hmm.posteriors(scores[0], *topology)]},
        "visemes.from_states": {
            "states": states,
            "posteriors": [hmm.posteriors(scores[0], *topology)],
        },
        "frontend.joined": {"first": ratemaps, "second": get_column("features")},
        "metrics.label_accuracy": labels,
        "metrics.word_accuracy": labels,
        "metrics.rms_error": {"estimate": snr, "reference": snr[::-1]},
        "metrics.harm": {name: get_column("audio") for name in ("estimate", "reference", "noisy")},
        "mix.scene": {"others": get_column("audio"), "other_faces": get_column("faces")},
        "mix.masker": {"transcripts": get_column("words"), "speaker": ["one"]},
        "report": decoding
        | labels
        | {
            "values": [1.0, 2.0],
            "clean": get_column("audio"),
            "noisy": get_column("estimate"),
            "enhanced": get_column("audio"),
        },
    }


@pytest.fixture(scope="module")
def grammar(tmp_path_factory):
    path = tmp_path_factory.mktemp("grammar") / "any.txt"
    path.write_text("words+: *")
    return path


@pytest.mark.xdist_group("conformance")
@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("name", NODES)
def test_built_in_node_conforms(name, grammar):
    if name in TORCH_NODES and not find_spec("torch"):
        pytest.skip("training needs the 'train' extra")
    inputs = build_extra_inputs(grammar)
    params = {
        "align.equal": {"lexicon": LEXICON_PATH},
        "hmm.phones": {"grammar": grammar},
        "lm.read": {"path": GRID_GRAMMAR},
        "hmm.words": {"grammar": grammar},
        "hmm.network": {"steps": 20},
        "streams.estimated_snr": {"steps": 20},
        "neural.lip_guided": {"steps": 1, "start": GENERAL_MODEL.with_name("lip_guided.model")},
        "neural.denoiser": {"steps": 1, "start": GENERAL_MODEL},
        "neural.separator": {"steps": 1},
        "neural.splitter": {"steps": 1, "start": GENERAL_MODEL},
        "words.cue": {"position": 2},
        "visemes.learnt": {"visemes": 3},
    }
    params |= {
        f"mix.{mixer}": {"snr_db": 0.0} for mixer in ("add", "echo", "recordings", "white_noise")
    }
    check_node(name, inputs.get(name) or inputs.get(name.partition(".")[0]), params.get(name))
