"""Following cycles and their bifurcations through parameters."""
