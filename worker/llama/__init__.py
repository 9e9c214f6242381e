"""The only code that calls llama.cpp."""
