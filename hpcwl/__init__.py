"""Simulation-based cosmological inference from weak-lensing mass maps."""
