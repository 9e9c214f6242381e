"""The APIs that clients speak. Each translates its requests to jobs, and renders their events."""
