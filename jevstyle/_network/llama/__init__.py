"""Llama, and the models of its design: SmolLM2, Qwen2 and Qwen3."""
