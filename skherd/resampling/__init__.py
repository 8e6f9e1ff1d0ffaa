"""The bootstrap, the seeded parallel loop beneath it, and the estimators' base."""
