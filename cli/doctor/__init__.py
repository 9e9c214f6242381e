"""`llamarelay doctor`: what a worker would find on this machine, and what it would do."""
