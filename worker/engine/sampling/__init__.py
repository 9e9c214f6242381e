"""The stages of the sampler's chain."""
