"""The bootstrap, and the seeded parallel loop beneath it."""
