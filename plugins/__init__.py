"""The built-in plugins."""

# First of all, so that avflow sees every module of every plugin load.
from avflow import node  # noqa: F401
