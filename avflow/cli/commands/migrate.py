from pathlib import Path
from typing import Annotated

import typer

from ...support.errors import PARTIAL_FAILURE_EXIT_CODE, AvflowError, UsageError
from .. import options
from ..console import print_message, print_result


def migrate(
    paths: Annotated[
        list[Path], typer.Argument(metavar="FILE", help="Graphs and models, changed in place.")
    ],
    plugin_paths: options.PluginsOption = None,
) -> int:
    """Rewrite graphs and models in the current format."""
    from ...flows.migration import migrate_file
    from ...formats.version import FORMAT_VERSION
    from ...plugin.registry import Registry

    registry = Registry(plugin_paths or ())
    exit_codes = []
    for path in paths:
        try:
            was_rewritten = migrate_file(path, registry)
        except UsageError as error:
            print_message(error)
            exit_codes.append(error.exit_code)
        except (AvflowError, OSError) as error:
            print_message(f"{path}: {getattr(error, 'strerror', None) or error}")
            exit_codes.append(AvflowError.exit_code)
        else:
            status = "rewritten in" if was_rewritten else "already in"
            print_result(f"{path}: {status} format {FORMAT_VERSION}")
            exit_codes.append(0)
    if 0 in exit_codes and any(exit_codes):
        return PARTIAL_FAILURE_EXIT_CODE
    return max(exit_codes)
