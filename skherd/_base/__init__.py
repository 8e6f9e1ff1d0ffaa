"""What every other package uses: types, sums by group, threads, parts and saved state."""
