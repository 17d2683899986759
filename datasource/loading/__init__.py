"""From a source to batches: prefetching, collation, `Loader` and `DataIterator`."""
