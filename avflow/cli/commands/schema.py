import json

from .. import options
from ..console import print_message


def schema(plugins: options.PluginsOption = None) -> None:
    """Print the JSON Schema of graph files, for editors."""
    from ...graph.schema import build_graph_schema
    from ...plugin.registry import Registry

    nodes = Registry(plugins or ()).list_nodes(print_message)
    print(json.dumps(build_graph_schema(nodes), indent=1))
