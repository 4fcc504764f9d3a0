"""From a user's function to a program: symbols, graphs, derivatives and limits in t."""
