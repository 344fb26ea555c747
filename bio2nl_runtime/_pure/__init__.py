"""Values and the functions over them. Nothing here imports torch, MLX or the hub's client."""
