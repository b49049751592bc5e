"""The native API under /v1: requests become operations and queries, and results become JSON."""
