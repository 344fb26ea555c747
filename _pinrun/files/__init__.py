"""A model's files: pinned, fetched, verified, and written whole."""
