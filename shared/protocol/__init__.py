"""The messages between pods and workers: jobs, events and statistics."""
