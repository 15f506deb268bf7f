"""Find the steps whose nodes lack a package or an extra, or reject a parameter's value."""

from collections.abc import Iterable, Iterator
from functools import cache

from ..plugin.pretrained import Pretrained
from ..plugin.requirements import explain_unmet_requirement
from ..plugin.validation import Validate
from ..support.errors import AvflowError
from .instances import Instance

HUB_REQUIREMENT = "avflow[hub]"


def find_unmet_requirements(instances: Iterable[Instance]) -> Iterator[str]:
    """Yield a message for the first unmet requirement of each instance."""
    # The cache lasts for one call, so that a notebook sees a package that was installed since.
    explain = cache(explain_unmet_requirement)
    for instance in instances:
        location = f"{instance.location}: " if instance.location else ""
        for subject, requirement in _list_requirements(instance):
            if explanation := explain(requirement):
                yield f"{location}{instance.step}: {subject} {explanation}"
                break


def find_invalid_parameters(instances: Iterable[Instance]) -> Iterator[str]:
    """Yield a message for each value that a parameter's `Validate` rejects."""
    validated = set()
    for instance in instances:
        for name, value in instance.params.items():
            for marker in instance.signature.parameters[name].find_markers(Validate):
                if value is None or (marker, repr(value)) in validated:
                    continue
                validated.add((marker, repr(value)))
                try:
                    marker.function(value)
                except (AvflowError, OSError) as error:
                    yield f"{instance.location}: {instance.step}: parameter '{name}': {error}"


def _list_requirements(instance: Instance) -> Iterator[tuple[str, str]]:
    """Yield each requirement, after the node, input or parameter that has it."""
    node = instance.node
    if node.options.requires:
        yield node.name, node.options.requires
    for name, argument in instance.signature.inputs.items():
        if name in instance.edges:
            for requirement in argument.requirements:
                yield f"{node.name} with the input '{name}'", requirement
    for name, value in instance.params.items():
        for requirement in instance.signature.parameters[name].requirements:
            if value:
                yield f"{node.name} with {name}={value}", requirement
        if isinstance(value, Pretrained) and isinstance(value.source, str):
            yield f"{node.name} with {name}={value.source}", HUB_REQUIREMENT
