"""What cells prove of every orbit from a box: where it stays, where it ends, and its means."""
