"""Give a graph that expects clean speech the references of a corpus of mixtures."""

from collections.abc import Iterator, Mapping, Sequence

from ..corpus.corpus import Corpus
from .instances import Column, Instance

# The columns that hold a mixture's clean speech, in order of preference.
REFERENCE_COLUMNS = ("target", "source1")
SEPARATOR_STAGES = ("separator", "splitter")


def select_clean_speech(instances: Sequence[Instance], corpora: Mapping[str, Corpus]) -> None:
    """Point `audio` at the references in each corpus whose mixtures would serve as clean speech.

    A graph that reads a reference column itself distinguishes the two, so its corpus is unchanged.
    """
    read_labels = {
        edge.source.label
        for instance in instances
        for edge in instance.edges.values()
        if isinstance(edge.source, Column)
    }
    clean_labels = {
        column.label for instance in instances for column in _find_clean_speech_columns(instance)
    }
    for name, corpus in corpora.items():
        if f"{name}.audio" not in clean_labels or "audio" not in corpus.columns:
            continue
        references = [column for column in REFERENCE_COLUMNS if column in corpus.file_columns]
        if not references or any(f"{name}.{column}" in read_labels for column in references):
            continue
        corpus.set_file_column("mixture", corpus.columns["audio"])
        corpus.set_file_column("audio", corpus.columns[references[0]])
        corpus.notes.append(
            f"the graph expects clean speech, so '{name}.audio' reads the column "
            f"'{references[0]}' and not the mixtures"
        )


def _find_clean_speech_columns(instance: Instance) -> Iterator[Column]:
    """Yield the columns to which `instance` adds noise, or that are its training targets."""
    stage = instance.node.options.stage
    if stage == "mixer":
        input_names = ["audio"]
    elif stage in SEPARATOR_STAGES and instance.step_type == "fit":
        input_names = ["audio", "talkers"]
    else:
        return
    for input_name in instance.edges.keys() & input_names:
        source = instance.edges[input_name].source
        if isinstance(source, Instance) and source.node.name == "avflow.read":
            source = source.edges["value"].source
        if isinstance(source, Column):
            yield source
