"""Cosmology, matter power and Limber spectra."""
