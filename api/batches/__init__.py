"""The Batch API. No pod owns a batch: any of them takes its next step."""
