"""Which tokens are in the KV pool, how a sequence reuses them, and how they leave it and come back."""
