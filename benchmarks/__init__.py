"""Benchmarks and the load test. Run each from the checkout as `python -m benchmarks.NAME --help`."""
