"""The cases of `tools/benchmark.py`. Peers are imported where they are used, if they are there."""
