"""Readings of a user's own PyTorch training loop."""
