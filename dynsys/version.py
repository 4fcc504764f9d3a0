VERSION = "0.2.0.dev0"
FORMAT_VERSION = 1  # of stored results; see docs/results.md before changing it
