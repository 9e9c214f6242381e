"""The costly checks of a request, which run after all cheaper refusals and before its job is queued."""
