"""Reads points from files, and writes them back."""
