"""Do people copy earlier choices? Counts, models, a test and a comparison."""
