"""Tables on Dask. Nothing here is imported until a Dask frame is passed."""
