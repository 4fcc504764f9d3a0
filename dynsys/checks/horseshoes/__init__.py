"""A graph of boxes whose every path is followed by an orbit, and the entropy that this proves."""
