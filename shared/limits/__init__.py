"""Bounds on the CPU time, threads and memory that one request or one key can take."""
