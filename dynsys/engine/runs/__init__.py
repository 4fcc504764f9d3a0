"""One run of a system, how far it can be trusted, and the sharpness along it."""
