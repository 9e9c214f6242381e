"""Reading a request: the fields that dialects share, and their translation into a job."""
