"""Simulated skies: density shells, Born lensing and placements of a footprint."""
