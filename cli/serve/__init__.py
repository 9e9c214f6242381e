"""`llamarelay serve`: a pod, a worker for each model and a Redis under one command."""
