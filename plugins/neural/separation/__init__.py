"""The separator's network and its training. These modules need PyTorch, and nothing of avflow."""
