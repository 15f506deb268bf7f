"""A synthetic talking-face corpus, for the demo and for tests."""
