"""The third stage: tokens are masked by the grammar, and parsed into reasoning, text and calls."""
