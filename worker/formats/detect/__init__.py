"""Which family a template belongs to: a known one, or one derived from what it writes. Both are proved."""
