"""Speed and learning benchmarks. Run them from the repository's root: `python -m benchmarks.speed`."""
