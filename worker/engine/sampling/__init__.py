"""From logits to a token: the sampler, and the stages of its chain."""
