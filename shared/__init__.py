"""What API pods and workers must agree on."""
