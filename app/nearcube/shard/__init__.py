"""A shard is a list of immutable segments and the writes that followed, read through one snapshot."""
