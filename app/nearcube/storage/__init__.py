"""The durable truth: the data folder, its SQLite files, the cached index files and backups."""
