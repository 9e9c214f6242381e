"""From messages to a prompt, and from a model's tokens to text, reasoning and calls."""
