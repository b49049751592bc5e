"""Shards on Ray, behind the same interface as a local collection."""
