"""Answers queries from a snapshot, and merges the answers of several shards."""
