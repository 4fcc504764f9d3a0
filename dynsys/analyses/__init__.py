"""One module per analysis, each built on the engine alone."""
