"""A worker's side of the queue: it claims jobs, holds their leases and publishes their events."""
