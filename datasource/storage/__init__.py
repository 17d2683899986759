"""Chunk files, the index and manifest, publishing and mapping. Nothing here knows epochs."""
