"""The llamarelay command."""
