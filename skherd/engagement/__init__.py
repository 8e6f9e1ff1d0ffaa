"""The second stage: what content earns, given whom the feed showed it to."""
