"""A worker for many models, which loads each on demand in a process of its own."""
