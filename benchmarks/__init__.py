"""Timings beside other tools, with the answers checked. Run `python -m benchmarks --help`."""
