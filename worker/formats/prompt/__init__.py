"""The first stage: a conversation becomes the tokens of a prompt."""
