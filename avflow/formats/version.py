"""The version of the stored formats: graphs, models and run records."""

FORMAT_VERSION = 2
