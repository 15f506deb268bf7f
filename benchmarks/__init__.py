"""Speed beside the peers, measured in one run. See docs/speed.md."""
