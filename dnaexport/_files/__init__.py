"""From a name or a folder to verified configs and tensors."""
