"""What noise does to a linear step on a sum of quadratics, in floating point."""
