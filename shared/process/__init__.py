"""What every process needs: logging, tracing and shutdown."""
