"""The model's arithmetic, and its cache."""
