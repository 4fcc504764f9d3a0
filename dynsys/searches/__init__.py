"""What proposes: searches for cycles, branches and Lyapunov functions. `checks` judges."""
