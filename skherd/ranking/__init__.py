"""Which ad wins: levels of content, ranked at a common mix of bins."""
