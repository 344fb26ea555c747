"""The public classes, which join files to a network."""
