"""Evaluate annotations, including `type` aliases and names imported under `TYPE_CHECKING`."""

import ast
import inspect
import sys
import typing
from annotationlib import Format, ForwardRef, call_evaluate_function
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Annotated, Any, Literal, TypeAliasType, TypeVar

type Namespace = dict[str, Any]


def resolve_type_hints(target: Any, *, include_extras: bool = False) -> dict[str, Any]:
    """Return the annotations of a function or class, with each alias replaced by its value.

    A name whose import under `TYPE_CHECKING` fails becomes `Any`.

    Raises:
        NameError: If an annotation uses a name that its module never defines.
    """
    if inspect.isclass(target):
        namespaces = [_get_module_namespace(base) for base in target.__mro__]
    else:
        namespaces = [inspect.unwrap(target).__globals__]
    get_hints = partial(typing.get_type_hints, target, include_extras=include_extras)
    hints = _evaluate(get_hints, namespaces)
    return {name: expand_aliases(hint) for name, hint in hints.items()}


def expand_aliases(annotation: Any) -> Any:
    """Substitute the aliases and type variables. Within itself, a recursive alias is `Any`."""
    return _expand_aliases(annotation, {}, ())


def _expand_aliases(
    annotation: Any, type_arguments: Mapping[Any, Any], enclosing_aliases: tuple[Any, ...]
) -> Any:
    if isinstance(annotation, ForwardRef):
        return Any
    if isinstance(annotation, TypeVar):
        return type_arguments.get(annotation, annotation.__bound__ or Any)

    expand = partial(
        _expand_aliases, type_arguments=type_arguments, enclosing_aliases=enclosing_aliases
    )
    origin = typing.get_origin(annotation)
    arguments = typing.get_args(annotation)
    alias = origin or annotation
    if isinstance(alias, TypeAliasType):
        if alias in enclosing_aliases:
            return Any
        value = _evaluate(partial(_get_alias_value, alias), [_get_module_namespace(alias)])
        alias_arguments = dict(zip(alias.__type_params__, map(expand, arguments), strict=False))
        return _expand_aliases(value, alias_arguments, (*enclosing_aliases, alias))
    if origin is None or origin is Literal:
        return annotation
    if origin is Annotated:
        return Annotated[expand(arguments[0]), *arguments[1:]]
    expanded_arguments = tuple(map(expand, arguments))
    if expanded_arguments == arguments:
        return annotation
    return origin[expanded_arguments]


def _get_alias_value(alias: TypeAliasType, *, format: Format) -> Any:
    return call_evaluate_function(alias.evaluate_value, format)


def _get_module_namespace(definition: Any) -> Namespace:
    return getattr(sys.modules.get(definition.__module__), "__dict__", {})


def _evaluate(evaluate: Callable[..., Any], namespaces: Sequence[Namespace]) -> Any:
    """Call `evaluate(format=...)`, and run the `TYPE_CHECKING` blocks if it needs their names."""
    with suppress(NameError):
        return evaluate(format=Format.VALUE)
    unavailable_names: set[str] = set()
    for namespace in namespaces:
        unavailable_names |= _run_type_checking_blocks(namespace)
    try:
        return evaluate(format=Format.VALUE)
    except NameError as error:
        if error.name not in unavailable_names:
            raise
    return evaluate(format=Format.FORWARDREF)


def _run_type_checking_blocks(namespace: Namespace) -> set[str]:
    """Add the blocks' names to `namespace`, and return those that cannot be imported."""
    unavailable_names: set[str] = set()
    for statement in _find_type_checking_statements(namespace):
        # With the module's own file name, the tracer would take this for a reload of the module.
        code = compile(ast.Module([statement], []), "<TYPE_CHECKING>", "exec")
        definitions: Namespace = {}
        try:
            exec(code, namespace, definitions)
        except ImportError, NameError:
            unavailable_names.update(name.partition(".")[0] for name in code.co_names)
        for name, value in definitions.items():
            namespace.setdefault(name, value)
    return unavailable_names


def _find_type_checking_statements(namespace: Namespace) -> Iterator[ast.stmt]:
    source_file = namespace.get("__file__") or ""
    if not source_file.endswith(".py"):
        return
    for statement in ast.parse(Path(source_file).read_bytes()).body:
        if isinstance(statement, ast.If):
            condition = ast.unparse(statement.test)
            if condition.rpartition(".")[2] == "TYPE_CHECKING":
                yield from statement.body
