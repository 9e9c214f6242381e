"""A loaded model, and how a job becomes work for its engine."""
