"""The regular expressions of `pattern` and `patternProperties`."""
