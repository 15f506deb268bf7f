"""The search's inner loops: token passing, with likelihoods only for states within the beam.

A node has a token for each labeling of the active fragments. Bit `k` of a labeling is 1 if active
fragment `k` is in the foreground, and so belongs to the target speaker. A token is only a score:
the traceback recomputes the best path's decisions, so that the forward pass has few branches.
The loops share one file, since Numba's cache does not detect a change to a callee in another file.
"""

import numpy as np

from avflow import Array

from ..common.compiled import compiled

# With this floor, no single cell can exclude a state, and a frame's product does not underflow.
LIKELIHOOD_FLOOR = 1e-4
# The length of the buffer with two factors for each active fragment, and for unassigned cells.
FACTOR_BUFFER_SIZE = 32
# The offset of a node that has no tokens in a frame.
PRUNED = -1
INITIAL_TOKEN_CAPACITY = 1_000_000
# These options vectorize a maximum. Unlike the full `fastmath`, they allow infinite scores.
SCORE_MATH = {"nnan", "nsz", "reassoc"}
MIN_LIKELIHOOD = 1e-300
f32 = np.float32
u64 = np.uint64


@compiled(fastmath=True, inline="always")
def _approximate_normal_pdf_and_cdf(z: float) -> tuple[float, float]:
    """Return the standard normal's PDF and CDF to 1e-5, by arithmetic that can be vectorized."""
    magnitude = np.minimum(abs(z), f32(7))
    # exp(-z ** 2 / 2) is the Taylor series of exp(-z ** 2 / 32), squared four times.
    x = magnitude * magnitude * f32(-1 / 32)
    exponential = f32(1 / 720) + x * (f32(1 / 5040) + x * f32(1 / 40320))
    exponential = f32(1 / 6) + x * (f32(1 / 24) + x * (f32(1 / 120) + x * exponential))
    exponential = f32(1) + x * (f32(1) + x * (f32(0.5) + x * exponential))
    for _ in range(4):
        exponential *= exponential
    density = exponential * f32(0.3989422804)
    # Abramowitz and Stegun, formula 26.2.17.
    t = f32(1) / (f32(1) + f32(0.2316419) * magnitude)
    series = f32(1.781477937) + t * (f32(-1.821255978) + t * f32(1.330274429))
    tail = density * t * (f32(0.319381530) + t * (f32(-0.356563782) + t * series))
    cdf = f32(1) - tail if z > 0 else tail
    return density, cdf


@compiled(fastmath=True, error_model="numpy")
def compute_cell_likelihoods(
    cells: Array, state_model: Array, background: Array, foreground: Array
) -> None:
    """Compute one frame's cell likelihoods under one state.

    A foreground cell is present with its confidence, and a background cell with 1 - confidence.

    Args:
        cells: (3, channels * components): one frame of `pack_cells`.
        state_model: (3, channels * components): one state of `pack_model`.
        background: (channels * components,): receives the likelihoods as background.
        foreground: (channels * components,): receives the likelihoods as foreground.
    """
    for index in range(len(foreground)):
        rate, confidence, masked_factor = cells[0, index], cells[1, index], cells[2, index]
        mean, inverse_deviation = state_model[0, index], state_model[1, index]
        mass_below_zero = state_model[2, index]
        density, cdf = _approximate_normal_pdf_and_cdf((rate - mean) * inverse_deviation)
        present = density * inverse_deviation + f32(LIKELIHOOD_FLOOR)
        masked = max(cdf - mass_below_zero, f32(0)) * masked_factor + f32(LIKELIHOOD_FLOOR)
        shift = confidence * (present - masked)
        background[index] = present - shift
        foreground[index] = masked + shift


@compiled(fastmath=True)
def _compute_labeling_likelihoods(
    background: Array,
    foreground: Array,
    channel_bits: Array,
    active_count: int,
    component_weights: Array,
    scratch: Array,
    likelihoods: Array,
) -> None:
    """Compute one state's likelihood of one frame, for each labeling of the active fragments.

    Args:
        background: From `compute_cell_likelihoods`.
        foreground: From `compute_cell_likelihoods`.
        channel_bits: (channels,): each channel's active fragment, or `active_count` for none.
        active_count: The number of active fragments.
        component_weights: (components,).
        scratch: A buffer that is `FACTOR_BUFFER_SIZE` longer than `likelihoods`.
        likelihoods: Receives the results in its first `2 ** active_count` elements.
    """
    # Unsigned indices spare Numba's check for negative ones, which would dominate these loops.
    component_count = u64(len(component_weights))
    labeling_count = u64(1 << active_count)
    for labeling in range(labeling_count):
        likelihoods[labeling] = 0
    for component in range(component_count):
        for index in range(u64(2 * active_count + 2)):
            scratch[index] = 1
        # Adjacent channels mostly share a fragment, so each run is multiplied in registers.
        background_product = foreground_product = 1.0
        run_bit = u64(channel_bits[0])
        for channel in range(u64(len(channel_bits))):
            if channel_bits[channel] != run_bit:
                scratch[run_bit + run_bit] *= background_product
                scratch[run_bit + run_bit + u64(1)] *= foreground_product
                background_product = foreground_product = 1.0
                run_bit = u64(channel_bits[channel])
            background_product *= background[channel * component_count + component]
            foreground_product *= foreground[channel * component_count + component]
        scratch[run_bit + run_bit] *= background_product
        scratch[run_bit + run_bit + u64(1)] *= foreground_product

        start = u64(FACTOR_BUFFER_SIZE)
        scratch[start] = component_weights[component] * scratch[2 * active_count]
        for bit in range(active_count):
            background_factor, foreground_factor = scratch[2 * bit], scratch[2 * bit + 1]
            size = u64(1 << bit)
            for index in range(start, start + size):
                scratch[index + size] = scratch[index] * foreground_factor
                scratch[index] *= background_factor
        for labeling in range(labeling_count):
            likelihoods[labeling] += scratch[start + labeling]


@compiled()
def score_background_states(cells: Array, component_weights: Array, model: Array) -> Array:
    """Return the log-likelihoods (time, states) with every cell as background.

    `cells` and `component_weights` are fields of `Observations`, and `model` is from `pack_model`.
    """
    scores = np.empty((len(cells), len(model)))
    channel_bits = np.zeros(cells.shape[2] // component_weights.shape[2], np.uint32)
    background, foreground = model[0, 0].copy(), model[0, 0].copy()
    scratch = np.empty(1 + FACTOR_BUFFER_SIZE)
    likelihoods = np.empty(1)
    for frame in range(len(cells)):
        frame_cells, frame_weights = cells[frame], component_weights[frame % len(component_weights)]
        for state in range(len(model)):
            compute_cell_likelihoods(frame_cells, model[state], background, foreground)
            _compute_labeling_likelihoods(
                background, foreground, channel_bits, 0, frame_weights[state], scratch, likelihoods
            )
            scores[frame, state] = np.log(likelihoods[0] + MIN_LIKELIHOOD)
    return scores


@compiled(fastmath=True, error_model="numpy")
def _take_logs(values: Array, count: int) -> None:
    """Replace the first `count` of `values` by their logs, to 1e-7, in a vectorized loop."""
    for index in range(u64(count)):
        bits = np.float64(values[index] + MIN_LIKELIHOOD).view(np.int64)
        exponent = np.int32(bits >> 52) - 1022.5
        mantissa = np.int64(bits & (2**52 - 1) | 1023 << 52).view(np.float64)
        # log(mantissa / sqrt(2)) is 2 * artanh(ratio).
        ratio = (mantissa - np.sqrt(2)) / (mantissa + np.sqrt(2))
        square = ratio * ratio
        series = 2 + square * (2 / 3 + square * (2 / 5 + square * (2 / 7)))
        values[index] = exponent * np.log(2) + ratio * series


@compiled(fastmath=SCORE_MATH, inline="always")
def _maximize_incoming_scores(
    arcs: tuple[Array, Array, Array],
    node: int,
    tokens: Array,
    token_offsets: Array,
    labeling_count: int,
    entry_scores: Array,
) -> bool:
    """Write the best score that enters `node` for each labeling, and return whether any enters.

    `token_offsets` (nodes,) holds the index in `tokens` of each source's first labeling.
    """
    arc_offsets, sources, arc_weights = arcs
    is_reached = False
    for arc in range(arc_offsets[node], arc_offsets[node + 1]):
        if token_offsets[sources[arc]] == PRUNED:
            continue
        start = u64(token_offsets[sources[arc]])
        for labeling in range(u64(labeling_count)):
            score = tokens[start + labeling] + arc_weights[arc]
            entry_scores[labeling] = max(score, entry_scores[labeling]) if is_reached else score
        is_reached = True
    return is_reached


@compiled()
def _find_best_source(
    arcs: tuple[Array, Array, Array], node: int, tokens: Array, token_offsets: Array, labeling: int
) -> tuple[float, int]:
    """Return the best score that enters `node` with `labeling`, and the node that it comes from."""
    arc_offsets, sources, arc_weights = arcs
    best_score, best_source = -np.inf, np.int64(0)
    for arc in range(arc_offsets[node], arc_offsets[node + 1]):
        if token_offsets[sources[arc]] != PRUNED:
            score = tokens[token_offsets[sources[arc]] + labeling] + arc_weights[arc]
            if score > best_score:
                best_score, best_source = score, np.int64(sources[arc])
    return best_score, int(best_source)


@compiled()
def _merge_labelings(active_count: int, ending_mask: int, merged_labelings: Array) -> int:
    """Map each labeling to one without the bits in `ending_mask`, and return how many remain."""
    merged_labelings[0] = 0
    merged_count = 1
    for bit in range(active_count):
        continues = 1 - (ending_mask >> bit & 1)
        for labeling in range(1 << bit):
            merged = merged_labelings[labeling] + continues * merged_count
            merged_labelings[labeling + (1 << bit)] = merged
        merged_count <<= continues
    return merged_count


@compiled(fastmath=SCORE_MATH)
def pass_tokens(
    arcs: tuple[Array, Array, Array],
    initial_scores: Array,
    schedule: tuple[Array, Array, Array],
    observations: tuple[Array, Array, Array, Array],
    model: Array,
    best_frame_scores: Array,
    beam: float,
) -> tuple[Array, Array]:
    """Compute the best score of each node and labeling in each frame, by beam search.

    Args:
        arcs: `Network.arcs`.
        initial_scores: (nodes,): each node's score before the first frame.
        schedule: Each cell's bit, or the frame's active count for none (time, channels), the number
            of active fragments (time,), and the bits of the fragments that end (time,).
        observations: The fields of `Observations`.
        model: The result of `pack_model`.
        best_frame_scores: (time,): each frame's best score under any model. It is updated in place.
        beam: A node is pruned if its best token is this far below its frame's best.

    Returns:
        The tokens, and their offsets (time + 1, nodes), whose row 0 precedes the first frame. From
        its offset on, a node has a token for each labeling of the fragments that continue.
    """
    channel_bits, active_counts, ending_masks = schedule
    cells, component_weights, video_scores, node_states = observations
    node_count = len(initial_scores)
    emitting_count = len(node_states)
    max_labeling_count = 1 << active_counts.max()

    # Each state's log-likelihoods, and the frame for which they were computed.
    likelihoods = np.empty((len(model), max_labeling_count))
    likelihood_frames = np.full(len(model), -1)
    # Buffers.
    merged_labelings = np.empty(max_labeling_count, np.uint32)
    entry_scores = np.empty(max_labeling_count)
    node_scores = np.empty(emitting_count)
    background, foreground = model[0, 0].copy(), model[0, 0].copy()
    scratch = np.empty(max_labeling_count + FACTOR_BUFFER_SIZE)

    tokens = np.empty(node_count + INITIAL_TOKEN_CAPACITY)
    tokens[:node_count] = initial_scores
    token_count = node_count
    token_offsets = np.full((len(cells) + 1, node_count), PRUNED, np.int32)
    token_offsets[0] = np.where(initial_scores > -np.inf, np.arange(node_count), PRUNED)
    labeling_count = 1

    for frame in range(len(cells)):
        active_count = active_counts[frame]
        merged_count = _merge_labelings(active_count, ending_masks[frame], merged_labelings)
        max_token_count = token_count + node_count * merged_count
        if max_token_count > len(tokens):
            previous_tokens = tokens[:token_count]
            tokens = np.empty(2 * max_token_count)
            tokens[:token_count] = previous_tokens
        previous_offsets, offsets = token_offsets[frame], token_offsets[frame + 1]
        frame_cells, frame_bits = cells[frame], channel_bits[frame]
        frame_weights = component_weights[frame % len(component_weights)]
        for node in range(emitting_count):
            node_scores[node] = -np.inf
            if not _maximize_incoming_scores(
                arcs, node, tokens, previous_offsets, labeling_count, entry_scores
            ):
                continue
            state = u64(node_states[node, 0])
            if likelihood_frames[state] != frame:
                likelihood_frames[state] = frame
                compute_cell_likelihoods(frame_cells, model[state], background, foreground)
                _compute_labeling_likelihoods(
                    background,
                    foreground,
                    frame_bits,
                    active_count,
                    frame_weights[state],
                    scratch,
                    likelihoods[state],
                )
                _take_logs(likelihoods[state], 1 << active_count)

            start = u64(token_count)
            for index in range(start, start + u64(merged_count)):
                tokens[index] = -np.inf
            video_score = video_scores[frame, node_states[node, 1]]
            node_score = -np.inf
            for labeling in range(u64(1 << active_count)):
                # A fragment that starts here takes a new bit, so both its labels have one parent.
                entry_score = entry_scores[labeling & u64(labeling_count - 1)]
                score = entry_score + likelihoods[state, labeling] + video_score
                index = start + merged_labelings[labeling]
                tokens[index] = max(tokens[index], score)
                node_score = max(node_score, score)
            node_scores[node] = node_score
            offsets[node] = token_count
            token_count += merged_count

        labeling_count = merged_count
        best_frame_scores[frame] = max(best_frame_scores[frame], node_scores.max())
        for node in range(emitting_count):
            if node_scores[node] <= best_frame_scores[frame] - beam:
                offsets[node] = PRUNED
        # A junction consumes no frame, so it follows the words that end in the current one.
        for node in range(emitting_count, node_count):
            new_tokens = tokens[token_count:]
            if _maximize_incoming_scores(arcs, node, tokens, offsets, labeling_count, new_tokens):
                offsets[node] = token_count
                token_count += labeling_count
    return tokens, token_offsets


@compiled()
def trace_back(
    arcs: tuple[Array, Array, Array],
    schedule: tuple[Array, Array, Array],
    observations: tuple[Array, Array, Array, Array],
    model: Array,
    tokens: Array,
    token_offsets: Array,
    node: int,
) -> Array:
    """Return the best path (time, 3) that ends in `node`, from the results of `pass_tokens`.

    Its columns are the emitting node, the labeling, and whether a word starts.
    """
    channel_bits, active_counts, ending_masks = schedule
    cells, component_weights, _, node_states = observations
    emitting_count = len(node_states)
    max_labeling_count = 1 << active_counts.max()
    merged_labelings = np.empty(max_labeling_count, np.uint32)
    likelihoods = np.empty(max_labeling_count)
    background, foreground = model[0, 0].copy(), model[0, 0].copy()
    scratch = np.empty(max_labeling_count + FACTOR_BUFFER_SIZE)

    path = np.zeros((len(cells), 3), np.int64)
    merged = 0
    for frame in range(len(cells) - 1, -1, -1):
        while node >= emitting_count:
            _, node = _find_best_source(arcs, node, tokens, token_offsets[frame + 1], merged)
        state, active_count = node_states[node, 0], active_counts[frame]
        compute_cell_likelihoods(cells[frame], model[state], background, foreground)
        weights = component_weights[frame % len(component_weights), state]
        _compute_labeling_likelihoods(
            background, foreground, channel_bits[frame], active_count, weights, scratch, likelihoods
        )
        _take_logs(likelihoods, 1 << active_count)

        parent_mask = 0
        if frame > 0:
            previous_count, previous_endings = active_counts[frame - 1], ending_masks[frame - 1]
            parent_mask = _merge_labelings(previous_count, previous_endings, merged_labelings) - 1
        _merge_labelings(active_count, ending_masks[frame], merged_labelings)
        best_score, best_labeling, best_source = -np.inf, 0, 0
        for labeling in range(1 << active_count):
            if merged_labelings[labeling] == merged:
                parent = labeling & parent_mask
                score, source = _find_best_source(arcs, node, tokens, token_offsets[frame], parent)
                score += likelihoods[labeling]
                if score > best_score:
                    best_score, best_labeling, best_source = score, labeling, source
        path[frame] = node, best_labeling, int(best_source >= emitting_count)
        node, merged = best_source, best_labeling & parent_mask
    return path
