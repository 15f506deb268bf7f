from typing import Annotated

import typer

from .. import options


def gc(
    cache: options.CacheOption = None,
    remove_all: Annotated[bool, typer.Option("--all", help="Empty the cache.")] = False,
) -> None:
    """Remove the cached results that the latest runs did not use."""
    from ...execution.garbage import collect_garbage
    from ...flows.flow import get_default_cache
    from ...storage.locations import parse_location

    freed_bytes = collect_garbage(
        parse_location(cache or get_default_cache()), everything=remove_all
    )
    print(f"Freed {freed_bytes / 1e6:,.1f} MB")
