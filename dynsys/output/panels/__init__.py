"""The panels of each kind of picture. A panel is a function of (result, ax)."""
