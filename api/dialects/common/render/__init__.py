"""Writing a reply: a job's events as a whole answer, as blocks, and as frames."""
