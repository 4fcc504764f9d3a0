"""Running programs fast: the compiler and its cache, one orbit, many orbits, and Newton."""
