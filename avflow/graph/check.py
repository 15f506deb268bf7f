"""Find every error in a graph before anything runs."""

from collections.abc import Mapping
from contextlib import suppress

from ..corpus.corpus import Corpus
from ..plugin.registry import Registry
from ..support.errors import UsageError, raise_usage_errors
from .edges import find_missing_columns
from .expand import Expander
from .expanded_steps import InvalidStepError
from .features import find_feature_mismatches
from .instances import Instance, Target, list_upstream
from .leaks import find_leaks
from .requirements import find_invalid_parameters, find_unmet_requirements
from .serving import build_served_targets
from .steps import Graph
from .structure import find_cycle_or_long_chain, find_unknown_steps


def check_graph(
    graph: Graph, registry: Registry, corpora: Mapping[str, Corpus], serving: bool = True
) -> list[Instance]:
    """Check a graph, and return all its instances, each after its sources.

    Args:
        corpora: The corpora by name. If it is empty, columns are not checked.
        serving: Also check what only a model needs, such as one value of each sweep axis.

    Raises:
        UsageError: With one line for each error.
    """
    errors = [*graph.errors, *find_unknown_steps(graph)]
    structure_error = find_cycle_or_long_chain(graph)
    if structure_error:
        raise_usage_errors([*errors, structure_error])
    for plugin_name in graph.plugins:
        try:
            registry.load_plugin(plugin_name)
        except UsageError as error:
            errors.append(f"{graph.name}: plugins: {error}")

    expander = Expander(graph, registry, corpora, {})
    instances, outputs = expand_all_steps(graph, expander)
    # What `run` or `fit` computes, and what a model computes for a new recording.
    computed = [target.instance for target in outputs]
    served: list[Instance] = []
    if graph.serve and serving:
        served_results = [target.instance for target in build_served_targets(expander).values()]
        served = list_upstream(served_results, past_barriers=False)
        computed += [instance for instance in served if instance.barrier]
    candidates = _list_candidates(expander)
    instances = list_upstream([*instances, *candidates])

    # The job decides whether to assign splits to a corpus that has none, and then checks again.
    split_corpora = {name: corpus for name, corpus in corpora.items() if "split" in corpus.columns}
    errors += expander.errors
    errors += find_leaks(instances, outputs, split_corpora)
    errors += find_feature_mismatches(instances, registry)
    required = [*computed, *served] or instances
    required = list_upstream([*required, *candidates])
    errors += find_unmet_requirements(required)
    errors += find_invalid_parameters(required)
    errors += find_missing_columns(list_upstream(computed or instances), corpora)
    raise_usage_errors(errors)
    return instances


def expand_all_steps(graph: Graph, expander: Expander) -> tuple[list[Instance], list[Target]]:
    """Return every instance and every output. An invalid step is left to `expander.errors`."""
    instances = []
    for name in graph.steps:
        for point in graph.iterate_points(expander.list_axes(name)):
            with suppress(InvalidStepError):
                instance = expander.expand_step(name, point).instance
                if instance is not None:
                    instances.append(instance)
    outputs = []
    for output in graph.outputs:
        with suppress(InvalidStepError):
            outputs += [target for _, target in expander.build_targets(output)]
    return list_upstream([*instances, *_list_candidates(expander)]), outputs


def _list_candidates(expander: Expander) -> list[Instance]:
    selections = expander.undecided.values()
    return [candidate for selection in selections for candidate in selection.candidates]
