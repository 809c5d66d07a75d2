"""Running on Dask, which does all the scheduling, retrying and moving of data."""
