"""Results on disk, as pictures, and as a report."""
