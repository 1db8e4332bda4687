"""What a survey does to a sky: footprint, redshifts, noise and the forward model."""
