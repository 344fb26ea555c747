"""How each kind of model is prompted, and how its answer is read."""
