"""Compression, learnt likelihoods and posterior sampling: arrays in, arrays out."""
