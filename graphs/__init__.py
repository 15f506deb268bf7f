"""The built-in graphs, as package data."""
