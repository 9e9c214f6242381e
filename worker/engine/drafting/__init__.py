"""Speculative decoding: guesses at an answer's next tokens are decoded with its last one, in one step.

Each token is still sampled as usual, and a guess counts only where it equals the sample. So drafting saves
steps and leaves the distribution as it is.

Logits vary slightly with the shape of a batch, so a request that is to repeat exactly needs the same drafts
each time. Hence nothing here reads a clock after the model has loaded, and each sequence learns its hit
rates afresh.
"""
