"""Real coding agents against a scripted model: `make agents`. Not part of the suite."""
