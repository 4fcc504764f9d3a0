"""Finding, refining and proving periodic orbits."""
