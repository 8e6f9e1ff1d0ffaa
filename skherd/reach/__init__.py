"""The first stage: how many impressions the feed gives a post in each bin."""
