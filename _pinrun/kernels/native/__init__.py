"""The C kernels: their source, how they are built, and how Python calls them."""
