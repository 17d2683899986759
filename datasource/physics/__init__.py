"""Particle physics: its file formats, normalising and reweighting. The core never imports this."""

from .deepjet import DeepJetDataSource

__all__ = ["DeepJetDataSource"]
