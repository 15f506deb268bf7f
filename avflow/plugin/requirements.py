"""Declare the optional packages that a node needs, and find those that are not installed."""

import importlib.metadata
from dataclasses import dataclass


@dataclass(frozen=True)
class Requires:
    """Marks an input or a parameter whose use needs an optional package.

    It is metadata for `Annotated`, as in `Annotated[float, Requires("avflow[align]")]`. It applies
    if the step wires the input, or if the parameter's value is true.

    Attributes:
        requirement: A distribution's name, with any extras in brackets.
    """

    requirement: str


def explain_unmet_requirement(requirement: str) -> str | None:
    """Return what is missing and how to install it, or None if `requirement` is installed."""
    # Imported here, because most graphs have no requirement and the import takes 20 ms.
    from packaging.requirements import Requirement

    missing_names = sorted(_find_missing_distributions(requirement, set()))
    if not missing_names:
        return None
    parsed = Requirement(requirement)
    if not parsed.extras:
        return f"requires {parsed.name}, which is not installed"
    extra_names = " and ".join(f"'{extra}'" for extra in sorted(parsed.extras))
    return (
        f"requires {requirement} (not installed: {', '.join(missing_names)}); "
        f"install {parsed.name} with its {extra_names} extra"
    )


def _find_missing_distributions(requirement: str, visited: set[str]) -> set[str]:
    """Return the absent distributions that `requirement` or its extras name, of any version."""
    from packaging.requirements import Requirement
    from packaging.utils import canonicalize_name

    if requirement in visited:
        return set()
    visited.add(requirement)
    parsed = Requirement(requirement)
    try:
        distribution = importlib.metadata.distribution(parsed.name)
    except importlib.metadata.PackageNotFoundError:
        return {parsed.name}

    missing_names = set()
    for extra in parsed.extras:
        metadata = distribution.metadata
        known_extras = map(canonicalize_name, metadata.get_all("Provides-Extra", []))
        if canonicalize_name(extra) not in known_extras:
            missing_names.add(f"a release of {parsed.name} that has the extra '{extra}'")
        for dependency in distribution.requires or ():
            marker = Requirement(dependency).marker
            if marker and marker.evaluate({"extra": extra}):
                missing_names |= _find_missing_distributions(dependency, visited)
    return missing_names
