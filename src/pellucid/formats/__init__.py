"""Other people's model files."""
