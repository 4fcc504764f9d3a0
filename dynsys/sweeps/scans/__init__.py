"""Any analysis over a grid, with each cell a call of its own in a worker process."""
