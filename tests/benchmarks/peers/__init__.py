"""One adapter per peer. Each returns its time in seconds and its answer."""
