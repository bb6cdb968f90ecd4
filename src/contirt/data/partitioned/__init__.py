"""Tables that stay in the partitions of a Dask DataFrame."""
