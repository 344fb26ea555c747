"""Seeded training of the demo models."""
