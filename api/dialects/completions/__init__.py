"""OpenAI's Completions, which takes raw prompts."""
