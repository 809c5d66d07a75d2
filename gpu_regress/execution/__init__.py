"""Running a model on whole groups: in memory, spilled to disk, or on Dask."""
