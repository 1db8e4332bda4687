"""Summary statistics of mass maps, as labelled values."""
