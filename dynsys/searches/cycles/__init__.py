"""Finding and refining periodic orbits."""
