"""Checks of a finished analysis: arrays in, arrays out."""
