"""Sources that wrap other sources."""
