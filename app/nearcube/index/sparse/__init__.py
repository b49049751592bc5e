"""The inverted index of sparse vectors."""
