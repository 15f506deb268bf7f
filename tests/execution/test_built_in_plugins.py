"""The code that counts for a result, when it is avflow's own or a built-in plugin's."""

import sys
from pathlib import Path

import pytest

import avflow
from avflow.plugin.sources import ENGINE_SOURCE_PATTERNS

PLUGIN = """
    from avflow import node

    from .helper import FACTOR

    @node
    def scale(value: int) -> int:
        return FACTOR * value
"""
SCRIPT = """
    import sys
    from pathlib import Path

    before_import, after_import = sys.argv[1:]
    plugin_path, helper_path = Path("site/extra/__init__.py"), Path("site/extra/helper.py")
    sys.path.append("site")
    exec(before_import)

    import avflow_plugins

    avflow_plugins.__path__.append(str(Path("site").resolve()))
    from avflow_plugins import extra

    exec(after_import)

    from avflow.plugin.registry import Registry

    target = Registry().get_node("extra.scale").target
    print(target is extra.scale, target(1))
"""


@pytest.mark.parametrize(
    ("before_import", "after_import", "expected"),
    [
        ("plugin_path.touch(); helper_path.touch(); import time; time.sleep(0.02)", "", "True 2"),
        ("import avflow_plugins; plugin_path.touch()", "", "True 2"),
        ("", "plugin_path.touch(); helper_path.touch()", "True 2"),
        ("", "helper_path.write_text('FACTOR = 30')", "False 30"),
    ],
)
def test_built_in_plugin_is_reloaded_only_if_edited_after_import(
    write, spawn, before_import, after_import, expected
):
    write("site/extra/__init__.py", PLUGIN)
    write("site/extra/helper.py", "FACTOR = 2")
    write("site/extra-1.dist-info/METADATA", "Name: extra\nVersion: 1\n")
    write("site/extra-1.dist-info/entry_points.txt", "[avflow]\nextra = avflow_plugins.extra\n")
    script_path = write("script.py", SCRIPT)
    process = spawn(script_path, before_import, after_import, program=[sys.executable])
    assert process.out.strip() == expected, process.err


@pytest.mark.parametrize("pattern", ENGINE_SOURCE_PATTERNS)
def test_engine_source_pattern_matches_a_file(pattern):
    assert list(Path(avflow.__file__).parent.glob(pattern))
