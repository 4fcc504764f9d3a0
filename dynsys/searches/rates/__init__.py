"""Rates of a linear method over a class of losses, and losses on which it does not converge."""
