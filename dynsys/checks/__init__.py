"""What decides "proved". Analyses propose a box, a weight or a number; these judge it.

They use exact or ball arithmetic alone, and import nothing that searches.
"""
