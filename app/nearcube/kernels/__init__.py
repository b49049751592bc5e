"""Compiled loops: the only layer that knows the CPU."""
