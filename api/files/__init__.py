"""The Files API, and the store that files and batches share."""
