"""What operators see: metrics, traces, the status of the fleet and the live page."""
