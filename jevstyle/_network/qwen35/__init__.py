"""Qwen3.5: Gated DeltaNet and gated attention by turns, and a vision tower."""
