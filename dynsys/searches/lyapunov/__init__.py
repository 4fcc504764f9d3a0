"""Lyapunov functions: deriving them, searching for them, and ruling them out."""
