"""From a CSV file's bytes to its numbers and file names."""
