"""A pod's side of the queue: it submits jobs and delivers their events. It knows no HTTP."""
