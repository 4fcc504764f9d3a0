VERSION = "0.1.0"
FORMAT_VERSION = 1  # of stored results; see docs/results.md before changing it
