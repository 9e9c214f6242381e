"""What every process needs: logging, tracing, threads, tuning and shutdown."""
