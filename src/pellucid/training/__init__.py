"""The one training loop, for any task and any model."""
