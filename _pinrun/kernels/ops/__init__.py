"""The operations that the networks are made of, each in a torch form and a native one."""
