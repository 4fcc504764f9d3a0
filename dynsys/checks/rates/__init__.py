"""What is proved of a linear method over all L-smooth, μ-strongly convex losses."""
