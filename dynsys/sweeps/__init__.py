"""Many runs over a grid of parameters and starts."""
