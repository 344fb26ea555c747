"""Images as the model sees them, and their places in a state."""
