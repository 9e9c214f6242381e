"""HTTP only: a request becomes a job, and its events become the reply."""
