"""Measurements of Ranvier beside its peers. Run each module with `python -m benchmarks.NAME`."""
