"""What the worker needs of patterns."""

from shared.schemas.patterns.matching import matches

__all__ = ["matches"]
