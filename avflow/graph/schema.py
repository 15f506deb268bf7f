"""The JSON Schema of graph files, with which an editor completes and checks them."""

from collections.abc import Iterable
from typing import Any, override

from pydantic import PydanticUserError
from pydantic.json_schema import GenerateJsonSchema

from ..plugin.nodes import Node
from ..plugin.pretrained import Pretrained
from ..plugin.signatures import Argument
from ..plugin.type_checks import unwrap_annotation
from .grammar import NODE_STEP_TYPES, AnyStepSpec, GraphSpec
from .parameters import get_type_adapter

type JsonSchema = dict[str, Any]

STRING_SCHEMA = {"type": "string"}
VARIABLE_SCHEMA = {"type": "string", "pattern": r"^\$"}


def build_graph_schema(nodes: Iterable[Node]) -> JsonSchema:
    """Return the grammar's schema, with the names and the parameters of `nodes`.

    A step may also name any other node, whose parameters are then not checked.
    """
    nodes = list(nodes)
    schema = GraphSpec.model_json_schema(schema_generator=_GraphSchemaGenerator)
    definitions = schema["$defs"]
    definitions["NodeName"] = {"anyOf": [{"enum": [node.name for node in nodes]}, STRING_SCHEMA]}
    step_schema = definitions[AnyStepSpec.__name__]
    for step_type in NODE_STEP_TYPES:
        step_schema["properties"][step_type] = _allow_variable({"$ref": "#/$defs/NodeName"})
    step_schema["allOf"] = [_build_parameter_rule(node) for node in nodes]
    return {"$schema": _GraphSchemaGenerator.schema_dialect, **schema}


class _GraphSchemaGenerator(GenerateJsonSchema):
    """Describes a file as it is written, where a value may be null or a `$name`."""

    @override
    def model_field_schema(self, schema: Any) -> JsonSchema:
        return _allow_variable(super().model_field_schema(schema))

    @override
    def dict_schema(self, schema: Any) -> JsonSchema:
        json_schema = super().dict_schema(schema)
        value_schema = json_schema.get("additionalProperties")
        if isinstance(value_schema, dict) and "type" in value_schema:
            json_schema["additionalProperties"] = _allow_variable(value_schema)
        return json_schema

    @override
    def field_title_should_be_set(self, schema: Any) -> bool:
        return False


def _allow_variable(schema: JsonSchema) -> JsonSchema:
    return {"anyOf": [schema, VARIABLE_SCHEMA, {"type": "null"}]}


def _build_parameter_rule(node: Node) -> JsonSchema:
    """Return a schema that checks `with` in the steps that name `node`."""
    conditions = [
        {"properties": {step_type: {"const": node.name}}, "required": [step_type]}
        for step_type in NODE_STEP_TYPES
    ]
    properties = {
        name: _build_parameter_schema(parameter) for name, parameter in node.parameters.items()
    }
    parameters_schema = {"type": "object", "properties": properties, "additionalProperties": False}
    return {"if": {"anyOf": conditions}, "then": {"properties": {"with": parameters_schema}}}


def _build_parameter_schema(parameter: Argument) -> JsonSchema:
    """Return an empty schema, which accepts anything, for a type without a self-contained one."""
    if unwrap_annotation(parameter.annotation) is Pretrained:
        return _allow_variable(STRING_SCHEMA)
    try:
        schema = get_type_adapter(parameter.annotation).json_schema()
    except PydanticUserError:
        return {}
    return {} if "$defs" in schema else _allow_variable(schema)
