"""Points with ids and metadata: the stored truth and the index, kept in step."""
