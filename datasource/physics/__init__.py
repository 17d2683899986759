"""Particle physics: its file formats, normalising and reweighting. The core never imports this."""

from .deepjet import DeepJetDataSource
from .normaliser import Normaliser
from .root import RootDataSource
from .weighter import Weighter

__all__ = ["DeepJetDataSource", "Normaliser", "RootDataSource", "Weighter"]
