"""One trace of a rule, and all that is derived from it: kernels, Jacobians, enclosures."""
