"""The Rerank API of Cohere and Jina."""
