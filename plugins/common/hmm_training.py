"""Train word or phone HMMs by embedded re-estimation: Baum-Welch on whole sentences."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from avflow import (
    Array,
    AvflowError,
    Features,
    Gaussians,
    Labels,
    LanguageModel,
    Network,
    Slot,
    StateMixtures,
    Topology,
    WordModels,
    note,
)

from .hmm_decoding import SILENCE, build_state_scores
from .hmm_search import compute_node_posteriors
from .language_models import ANY_WORD, Grammar, list_words
from .lexicon import Lexicon
from .mixtures import create_accumulator, train_from_alignment, train_mixtures
from .training import flatten_frames
from .word_decoding import note_unknown_words

ANY_SENTENCE = (Slot("word", (ANY_WORD,), optional=True, repeats=True),)
SILENCE_STATE_COUNT = 3
INITIAL_SELF_LOOP_PROBABILITY = 0.7
MAX_TRAINING_FRAMES = 600_000


@dataclass(frozen=True, eq=False)
class GaussianWords(WordModels, StateMixtures):
    """Word or phone HMMs with a Gaussian mixture for each state."""

    gaussians: Gaussians

    @property
    def names(self) -> tuple[str, ...]:  # type: ignore[override]
        return self.topology.names

    def __call__(self, features: Features, confidence: Features | None = None) -> Features:
        scores = self.gaussians.compute_log_likelihoods(flatten_frames(features))
        return build_state_scores(features, scores, self.names, confidence)


def train_word_models(
    utterances: Sequence[tuple[Features, Labels]],
    state_counts: Mapping[str, int],
    grammar: Grammar | LanguageModel,
    component_count: int,
    iteration_count: int,
    use_word_times: bool = True,
    lexicon: Lexicon | None = None,
) -> tuple[Topology, Gaussians]:
    """Train an HMM for each word or phone, and one for silence.

    Args:
        utterances: Each utterance's features and transcript.
        state_counts: The state count of each word, or with `lexicon` of each phone.
        grammar: The recognition grammar. Words without a model are removed.
        component_count: The maximum number of Gaussians in a state's mixture.
        iteration_count: The Baum-Welch iterations at each mixture size.
        use_word_times: Initialize from the transcripts' word times, where they have them.
        lexicon: The pronunciations of the transcripts' words, and of any others.
    """
    lengths = {SILENCE: SILENCE_STATE_COUNT, **state_counts}
    state_count = SILENCE_STATE_COUNT + sum(state_counts.values())
    self_loop_probabilities = np.full(state_count, INITIAL_SELF_LOOP_PROBABILITY)
    topology = Topology(lengths, self_loop_probabilities, grammar, lexicon)
    utterances = _drop_short_utterances(utterances, topology)
    topology = replace(topology, grammar=_restrict_grammar(topology))

    frames = [flatten_frames(features) for features, _ in utterances]
    alignments = [
        _align_uniformly(topology, features, transcript, use_word_times)
        for features, transcript in utterances
    ]
    gaussians = train_from_alignment(
        np.concatenate(frames), np.concatenate(alignments), state_count, 1, 1
    )
    networks = [topology.network_of(transcript.spoken) for _, transcript in utterances]

    def accumulate(model: Gaussians) -> Array:
        nonlocal self_loop_probabilities
        accumulator, self_loop_probabilities = _run_expectation_step(
            model, self_loop_probabilities, frames, networks
        )
        return accumulator

    has_word_times = use_word_times and all(transcript.end for _, transcript in utterances)
    if not has_word_times:
        gaussians = train_mixtures(gaussians, 1, 2 * iteration_count, accumulate)
    gaussians = train_mixtures(gaussians, component_count, iteration_count, accumulate)
    return replace(topology, stay=self_loop_probabilities), gaussians


def _restrict_grammar(topology: Topology) -> Grammar | LanguageModel:
    """Return the topology's grammar with `ANY_WORD` expanded, and note its words without a model.

    Raises:
        AvflowError: If no sentence is left.
    """
    grammar = topology.grammar
    vocabulary = topology.find_word_states(topology.lexicon or topology.lengths).keys() - {SILENCE}
    note_unknown_words(topology, [word for word in list_words(grammar) if word not in vocabulary])
    if isinstance(grammar, LanguageModel):
        topology.network()
        return grammar
    slots = []
    for slot in grammar:
        slot_words = sorted(vocabulary) if ANY_WORD in slot.words else slot.words
        known_words = tuple(word for word in slot_words if word in vocabulary)
        if not known_words:
            raise AvflowError(
                f"no training utterance has a word of the grammar's slot '{slot.name}'; "
                "give a 'grammar' file that fits the corpus, such as 'words+: *'"
            )
        slots.append(replace(slot, words=known_words))
    return tuple(slots)


def _list_word_states(topology: Topology, words: Sequence[str]) -> list[list[int]]:
    """Return the state indices of each word's first pronunciation."""
    word_states = topology.find_word_states(words)
    return [word_states[word][0] for word in words]


def _drop_short_utterances(
    utterances: Sequence[tuple[Features, Labels]], topology: Topology
) -> list[tuple[Features, Labels]]:
    """Return the utterances that have a frame for each state of their words and of silence."""
    usable_utterances = []
    for features, transcript in utterances:
        word_state_count = sum(map(len, _list_word_states(topology, transcript.spoken)))
        if len(features) >= SILENCE_STATE_COUNT + word_state_count:
            usable_utterances.append((features, transcript))
    if not usable_utterances:
        raise AvflowError("every recording has fewer frames than its words have states")
    dropped_count = len(utterances) - len(usable_utterances)
    if dropped_count:
        note(f"skipped {dropped_count} recordings with fewer frames than their words have states")
    return usable_utterances


def _run_expectation_step(
    model: Gaussians, self_loop_probabilities: Array, frames: list[Array], networks: list[Network]
) -> tuple[Array, Array]:
    """Return the mixtures' accumulator, and the re-estimated self-loop probabilities."""
    state_count = len(self_loop_probabilities)
    accumulator = create_accumulator(model)
    frame_counts = np.zeros(state_count)
    self_loop_counts = np.zeros(state_count)
    for utterance_frames, network in zip(frames, networks, strict=True):
        node_states = network.states[:, 0]
        used_states, node_columns = np.unique(node_states, return_inverse=True)
        statistics = model.compute_statistics(utterance_frames)
        scores, responsibilities = model.score_states(statistics, used_states)
        network = _replace_self_loops(network, self_loop_probabilities)
        result = compute_node_posteriors(network, scores[:, node_columns])

        occupancy = result.posteriors @ (node_columns[:, None] == np.arange(len(used_states)))
        # Tiny occupancies would give denormal products, which are slow.
        occupancy[occupancy < 1e-6] = 0
        responsibilities *= occupancy.astype(np.float32)
        accumulator[:, used_states] += responsibilities.swapaxes(1, 2) @ statistics
        frame_counts[used_states] += occupancy.sum(axis=0)
        self_loop_counts += np.bincount(node_states, result.self_loop_counts, state_count)
    new_probabilities = (self_loop_counts + 0.5) / (frame_counts + 1)
    return accumulator, new_probabilities.clip(0.02, 0.999)


def _replace_self_loops(network: Network, self_loop_probabilities: Array) -> Network:
    """Return a copy of the synchronous `network` with these probabilities, of shape (states,)."""
    targets = np.arange(len(network.offsets) - 1).repeat(np.diff(network.offsets))
    has_emitting_source = network.sources < len(network.states)
    sources = network.sources[has_emitting_source]
    loop_probabilities = self_loop_probabilities[network.states[sources, 0]]
    is_loop = sources == targets[has_emitting_source]
    probabilities = np.where(is_loop, loop_probabilities, 1 - loop_probabilities)
    weights = network.weights.copy()
    weights[has_emitting_source] = np.log(probabilities)
    return replace(network, weights=weights)


def _align_uniformly(
    topology: Topology, features: Features, transcript: Labels, use_word_times: bool
) -> Array:
    """Return a state for each frame, by dividing each word's frames equally among its states."""
    if use_word_times and transcript.end:
        segments = [(word, *features.find_row_range(start, end)) for word, start, end in transcript]
    else:
        speech_start, speech_end = _find_speech_endpoints(flatten_frames(features))
        state_offsets = np.cumsum([0, *map(len, _list_word_states(topology, transcript.spoken))])
        frame_offsets = (speech_end - speech_start) * state_offsets // max(1, state_offsets[-1])
        boundaries = (speech_start + frame_offsets).tolist()
        segments = list(zip(transcript.spoken, boundaries, boundaries[1:], strict=False))
        segments += [(SILENCE, 0, speech_start), (SILENCE, speech_end, len(features))]

    states = np.zeros(len(features), int)
    for label, start_frame, end_frame in segments:
        word = SILENCE if label in transcript.silences else label
        (word_states,) = _list_word_states(topology, [word])
        positions = np.linspace(0, len(word_states), end_frame - start_frame, endpoint=False)
        states[start_frame:end_frame] = np.take(word_states, positions.astype(int))
    return states


def _find_speech_endpoints(frames: Array) -> tuple[int, int]:
    """Return the start and end of the segment that differs most from the first and last frames."""
    background = np.median(np.concatenate([frames[:10], frames[-10:]]), axis=0)
    distances = np.square((frames - background) / (frames.std(axis=0) + 1e-9)).sum(axis=1)
    # The maximum subarray of the distances, after a threshold is subtracted.
    prefix_sums = np.append(0, np.cumsum(distances - 0.6 * distances.mean()))
    end_frame = int(np.argmax(prefix_sums - np.minimum.accumulate(prefix_sums)))
    start_frame = int(np.argmin(prefix_sums[: end_frame + 1]))
    return start_frame, end_frame
