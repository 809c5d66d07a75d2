"""Runs a function on partitions of whole groups: in memory, spilled to disk, or on Dask."""
