"""Algorithms that several plugins share. This package defines no nodes."""
