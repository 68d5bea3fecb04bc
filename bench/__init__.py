"""Benchmarks. `python -m bench` compares with peers; `python -m bench.wide` looks for cliffs."""
