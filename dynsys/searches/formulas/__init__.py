"""Proposing formulas in a rule's parameters, and finding the region on which each holds."""
