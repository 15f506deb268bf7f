"""Decide whether data of one split reaches a fit or a score of another."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path

from ..corpus.corpus import MAIN, Corpus
from ..corpus.holdout import UNUSED
from ..corpus.overlaps import (
    FileMatcher,
    Overlap,
    RowSegment,
    find_overlaps,
    get_recording_columns,
    has_recordings,
    list_segments,
)
from ..storage.locations import is_url
from .instances import Instance, Target
from .provenance import NO_SPLIT, OWN_RECORDING, Partition, Provenance, Slice, get_root_corpus

type SlicesByStep = dict[Instance, frozenset[Slice]]


def find_leaks(
    instances: Sequence[Instance],
    outputs: Sequence[Target],
    corpora: Mapping[str, Corpus],
    match_files: FileMatcher | None = None,
) -> Iterator[str]:
    """Yield a message for each leak.

    A leak is a `fit` or `select` that depends on a test split, a score of data that an upstream
    fit depends on, or a time span of a recording that is in two splits of a graph that trains.

    Args:
        instances: The steps to check, with all their dependencies.
        outputs: The graph's outputs. Those of the stage `metric` are scores.
        corpora: The corpora that are known, including those of pieces.
        match_files: Finds copies among files. Without it, no file is read, and only the names of
            splits are compared.
    """
    provenance = Provenance(instances, outputs, corpora)
    trained = _trace_training_data(instances, provenance)
    scored = _trace_scored_data(instances, outputs, provenance)
    split_leaks = [
        *_find_training_on_test(trained, provenance),
        *_find_scoring_of_trained(scored, trained, provenance),
    ]
    yield from split_leaks
    if match_files and not split_leaks and any(trained.values()):
        yield from _find_shared_recordings(scored, trained, provenance, corpora, match_files)


def uses_training_data(instances: Sequence[Instance], corpora: Mapping[str, Corpus]) -> bool:
    """Return whether a `fit` or `select` reads any row. One that only loads a model does not."""
    return any(_trace_training_data(instances, Provenance(instances, [], corpora)).values())


def _trace_training_data(instances: Sequence[Instance], provenance: Provenance) -> SlicesByStep:
    trained = {}
    for instance in instances:
        if instance.step_type == "fit" or instance.node.name == "avflow.mean":
            trained[instance] = provenance.trace(instance, None, models=True)
    return trained


def _trace_scored_data(
    instances: Sequence[Instance], outputs: Sequence[Target], provenance: Provenance
) -> SlicesByStep:
    """A `reduce` is a score unless it is a statistic for a `map` or a `fit`."""
    statistics = {
        source
        for instance in instances
        if instance.step_type != "reduce"
        for source in instance.sources
    }
    scores = [
        Target(instance)
        for instance in instances
        if instance.step_type == "reduce" and instance not in statistics
    ]
    scores += [target for target in outputs if target.instance.node.options.stage == "metric"]
    scored: SlicesByStep = defaultdict(frozenset)
    for target in scores:
        if not target.instance.allow_seen and provenance.find_fits(target.instance):
            scored[target.instance] |= provenance.trace(target.instance, target.split, models=False)
    return scored


def _find_training_on_test(trained: SlicesByStep, provenance: Provenance) -> Iterator[str]:
    for instance, slices in trained.items():
        partitions = _get_partitions(slices)
        tests = [partition for partition in partitions if provenance.get_role(partition) == "test"]
        if not tests:
            continue
        action, expected_split = (
            ("fits", "train") if instance.step_type == "fit" else ("selects", "dev")
        )
        advice = f"use 'split: {expected_split}'"
        if instance.split == expected_split:
            advice = "check the splits of its inputs"
        yield (
            f"{instance.location}: {instance.step}: it {action} on {min(tests).corpus}'s test "
            f"split; {advice}"
        )


def _find_scoring_of_trained(
    scored: SlicesByStep, trained: SlicesByStep, provenance: Provenance
) -> Iterator[str]:
    trained_partitions = {instance: _get_partitions(slices) for instance, slices in trained.items()}
    for score, slices in scored.items():
        partitions = _get_partitions(slices)
        for fit in provenance.find_fits(score):
            shared = partitions & trained_partitions[fit]
            if not shared:
                continue
            corpus_name, split = min(shared)
            subject, advice = f"the {split} split of {corpus_name}", "name another split"
            if split == NO_SPLIT:
                subject, advice = f"all of {corpus_name}", f"use separate splits of {corpus_name}"
            yield (
                f"{score.location}: {score.step}: it scores {subject}, which '{fit.step}' was "
                f"fitted on; {advice}, or add 'allow_seen: true'"
            )
            break


def _find_shared_recordings(
    scored: SlicesByStep,
    trained: SlicesByStep,
    provenance: Provenance,
    corpora: Mapping[str, Corpus],
    match_files: FileMatcher,
) -> Iterator[str]:
    # A model may be scored in a later run, so all splits of its corpora must be disjoint.
    disjoint_slices = set[Slice]().union(*trained.values())
    training_corpora = {MAIN, *(data.partition.corpus for data in disjoint_slices)}
    for name in corpora:
        if get_root_corpus(name) in training_corpora:
            splits = provenance.select_splits(name, None)
            disjoint_slices.update(Slice(name, split) for split in splits if split != UNUSED)
    segments = []
    for data in sorted(disjoint_slices.union(*scored.values())):
        segments += _list_slice_segments(data, corpora)
    overlaps: dict[tuple[Slice, Slice], list[Overlap]] = defaultdict(list)
    for overlap in find_overlaps(segments, match_files):
        overlaps[_get_slice(overlap.first), _get_slice(overlap.second)].append(overlap)

    def get_side(data: Slice) -> str:
        return provenance.get_role(data.partition) or data.split or "train"

    for (first, second), examples in overlaps.items():
        if {first, second} <= disjoint_slices and get_side(first) != get_side(second):
            for overlap in examples:
                yield f"{_describe_overlap(overlap)}; one recording cannot be in both splits"
            continue
        for score, slices in scored.items():
            for fit in provenance.find_fits(score):
                is_forward = first in slices and second in trained[fit]
                is_backward = second in slices and first in trained[fit]
                if is_forward or is_backward:
                    yield (
                        f"{_describe_overlap(examples[0])}; '{fit.step}' is fitted on one, and "
                        f"'{score.step}' scores the other"
                    )
                    break


def _list_slice_segments(data: Slice, corpora: Mapping[str, Corpus]) -> list[RowSegment]:
    corpus = corpora.get(data.corpus)
    if corpus is None:  # Its cut step has not run yet.
        return []
    columns = get_recording_columns(corpus)
    if data.column != OWN_RECORDING:
        if data.column in columns or not has_recordings(corpus, data.column):
            return []
        columns = [data.column]
    splits = corpus.columns.get("split", [NO_SPLIT] * len(corpus))
    rows = (row for row, split in enumerate(splits) if split == data.split)
    return list_segments(corpus, columns, rows, data.partition, data)


def _get_slice(segment: RowSegment) -> Slice:
    assert isinstance(segment.label, Slice)
    return segment.label


def _get_partitions(slices: Iterable[Slice]) -> set[Partition]:
    return {data.partition for data in slices}


def _describe_overlap(overlap: Overlap) -> str:
    first, second = overlap.first, overlap.second
    are_local = not is_url(first.path) and not is_url(second.path)
    if overlap.is_reencoded:
        relation = "is a re-encoded copy of"
    elif (first.start, first.end) != (second.start, second.end):
        relation = "is an overlapping span of the recording of"
    elif first.path == second.path or (are_local and Path(first.path).samefile(second.path)):
        relation = "is the same recording as"
    else:
        relation = "is a copy of the recording of"
    return (
        f"{second.corpus.get_location(second.row)}: {_describe_segment(second)} {relation} "
        f"{_describe_segment(first)} at {first.corpus.get_location(first.row)}"
    )


def _describe_segment(segment: RowSegment) -> str:
    data = _get_slice(segment)
    description = data.partition.corpus
    if data.split != NO_SPLIT:
        description += f"'s {data.split} split"
    if data.column != OWN_RECORDING:
        description += f", column '{data.column}'"
    return f"{segment.corpus.ids[segment.row]} ({description})"
