"""Users' rows: read as people save them, and written so that none is lost."""
