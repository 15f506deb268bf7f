"""Remove from a module's syntax tree the definitions that given nodes cannot reach.

An edit to one node of a plugin file then leaves the results of its other nodes valid. When in
doubt, a statement is kept: only one that binds a name, and has no other effect, is ever removed.
"""

import ast
import re
import sys
from collections.abc import Iterator

# These can reach a definition whose name the code does not spell.
REFLECTIVE_BUILTINS = frozenset({"__import__", "eval", "exec", "globals", "locals", "vars"})
REFLECTIVE_NAMES = frozenset(
    "__globals__ __subclasses__ f_globals getmodule import_module get_type_hints".split()
)
# Their decorators and base classes register a definition nowhere.
PASSIVE_PACKAGES = frozenset(
    "avflow avflow_plugins dataclasses lightning pytorch_lightning torch typing".split()
)
PASSIVE_FUNCTOOLS = frozenset({"functools.cache", "functools.lru_cache"})
# Calls that only construct a value.
PASSIVE_CALLS = frozenset({"avflow.Pretrained", "dataclasses.field", "pathlib.Path"})
IDENTIFIER = re.compile(r"\w+")


def remove_unreachable_definitions(tree: ast.Module, root_names: frozenset[str]) -> None:
    """Edit `tree` in place, so that it has only the statements that `root_names` may depend on."""
    statements = []
    for statement in tree.body:
        if not _is_script_block(statement):
            statements += _split_import(statement)
    origins = _find_import_origins(statements)
    removable_names = {
        statement: _get_removable_name(statement, origins) for statement in statements
    }
    kept: set[ast.stmt] = set()
    used_names = set(root_names)
    while True:
        reached = [
            statement
            for statement, name in removable_names.items()
            if statement not in kept and (name is None or name in used_names)
        ]
        if not reached:
            break
        kept.update(reached)
        for statement in reached:
            if _is_reflective(statement):
                return
            used_names.update(_iterate_names(statement))
    # A name that no statement binds at the top level is created in some way that is not followed.
    bound_names = {getattr(statement, "name", None) for statement in kept}
    if root_names & bound_names:
        tree.body = [statement for statement in statements if statement in kept]


def _is_script_block(statement: ast.stmt) -> bool:
    if not isinstance(statement, ast.If) or statement.orelse:
        return False
    return ast.unparse(statement.test) == "__name__ == '__main__'"


def _split_import(statement: ast.stmt) -> list[ast.stmt]:
    """Return one statement for each name that an import binds."""
    if isinstance(statement, ast.Import):
        return [ast.Import([alias]) for alias in statement.names]
    if isinstance(statement, ast.ImportFrom):
        module, level = statement.module, statement.level
        return [ast.ImportFrom(module, [alias], level) for alias in statement.names]
    return [statement]


def _parse_import(statement: ast.stmt) -> tuple[str, str] | None:
    """Return the name that an absolute import binds, and the dotted name of its value."""
    match statement:
        case ast.Import(names=[ast.alias(name=name, asname=None)]):
            package = name.partition(".")[0]
            return package, package
        case ast.Import(names=[ast.alias(name=name, asname=str(bound_name))]):
            return bound_name, name
        case ast.ImportFrom(module=module, names=[alias], level=0) if alias.name != "*":
            return alias.asname or alias.name, f"{module}.{alias.name}"
    return None


def _find_import_origins(statements: list[ast.stmt]) -> dict[str, str]:
    """Return the dotted name of each imported name that the module does not bind again."""
    origins = dict(filter(None, map(_parse_import, statements)))
    for statement in statements:
        origins.pop(getattr(statement, "name", ""), None)
        for target in getattr(statement, "targets", ()):
            origins.pop(ast.unparse(target), None)
    return origins


def _get_removable_name(statement: ast.stmt, origins: dict[str, str]) -> str | None:
    """Return the name that `statement` binds, or None if it may have any other effect."""
    imported = _parse_import(statement)
    if imported:
        # Importing any other module may patch a library or register something.
        package = imported[1].partition(".")[0]
        is_passive = package == "avflow" or package in sys.stdlib_module_names
        return imported[0] if is_passive and package != "__future__" else None
    name = _get_passive_definition_name(statement, origins)
    return None if name is None or name.startswith(("__", "avflow_")) else name


def _get_passive_definition_name(statement: ast.stmt, origins: dict[str, str]) -> str | None:
    match statement:
        case ast.Assign(targets=[ast.Name(id=name)], value=value):
            expressions = [value]
        case ast.AnnAssign(target=ast.Name(id=name), value=value):
            expressions = [value] if value else []
        case ast.FunctionDef(name=name, args=arguments, decorator_list=decorators):
            if not all(_is_passive_wrapper(decorator, origins) for decorator in decorators):
                return None
            expressions = [*arguments.defaults, *filter(None, arguments.kw_defaults)]
        case ast.ClassDef(name=name, bases=bases, keywords=[], decorator_list=decorators):
            if not all(_is_passive_wrapper(wrapper, origins) for wrapper in bases + decorators):
                return None
            is_passive = all(_is_passive_member(member, origins) for member in statement.body)
            return name if is_passive else None
        case _:
            return None
    return name if all(_is_passive_value(value, origins) for value in expressions) else None


def _is_passive_member(member: ast.stmt, origins: dict[str, str]) -> bool:
    if isinstance(member, ast.FunctionDef):
        decorators = {ast.unparse(decorator) for decorator in member.decorator_list}
        if decorators & {"classmethod", "staticmethod", "property"} and len(decorators) == 1:
            member = ast.FunctionDef(member.name, member.args)
    if isinstance(member, ast.Pass | ast.Expr):
        return not any(isinstance(part, ast.Call) for part in ast.walk(member))
    return bool(_get_passive_definition_name(member, origins))


def _is_passive_wrapper(expression: ast.expr, origins: dict[str, str]) -> bool:
    """Return whether a decorator or a base class has no effect beyond its own definition."""
    if isinstance(expression, ast.Call):
        arguments = [*expression.args, *(keyword.value for keyword in expression.keywords)]
        if not all(_is_passive_value(argument, origins) for argument in arguments):
            return False
        expression = expression.func
    origin = _resolve_name(expression, origins)
    if origin.endswith("hookimpl") or "register" in origin:
        return False
    return origin.partition(".")[0] in PASSIVE_PACKAGES or origin in PASSIVE_FUNCTOOLS


def _is_passive_value(expression: ast.expr, origins: dict[str, str]) -> bool:
    for part in ast.walk(expression):
        if isinstance(part, ast.NamedExpr | ast.comprehension | ast.Starred):
            return False
        if isinstance(part, ast.Call) and _resolve_name(part.func, origins) not in PASSIVE_CALLS:
            return False
    return True


def _resolve_name(expression: ast.expr, origins: dict[str, str]) -> str:
    """Return the dotted name of an imported value, or an empty string for any other."""
    first_name, dot, attributes = ast.unparse(expression).partition(".")
    return origins[first_name] + dot + attributes if first_name in origins else ""


def _is_reflective(statement: ast.stmt) -> bool:
    for part in ast.walk(statement):
        match part:
            case ast.Name(id=name) if name in REFLECTIVE_BUILTINS | REFLECTIVE_NAMES:
                return True
            case ast.Attribute(attr=name) | ast.alias(name=name) if name in REFLECTIVE_NAMES:
                return True
            case ast.Attribute(value=ast.Name(id="sys"), attr="modules"):
                return True
            case ast.ImportFrom(module="sys", names=[ast.alias(name="modules")]):
                return True
    return False


def _iterate_names(statement: ast.stmt) -> Iterator[str]:
    """Yield each name that `statement` may refer to, even in a quoted annotation."""
    for part in ast.walk(statement):
        if isinstance(part, ast.Name):
            yield part.id
        elif isinstance(part, ast.Global):
            yield from part.names
        for annotation in (getattr(part, "annotation", None), getattr(part, "returns", None)):
            if annotation:
                yield from IDENTIFIER.findall(ast.unparse(annotation))
