"""One module for each command, listed in `app.COMMAND_NAMES`.

A command's function has the module's name, and returns its exit code or None. It imports the rest
of avflow in its body, so that `--help` loads none of it and `main` limits NumPy's threads first.
"""
