"""Pictures in a running sequence: where their tiles lie, and when each is encoded."""
