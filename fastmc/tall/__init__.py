"""Samplers for models with many rows: exact subsampling, and the methods that it is compared with."""

from fastmc.tall.confidence import Confidence
from fastmc.tall.delayed import DelayedAcceptance
from fastmc.tall.firefly import Firefly
from fastmc.tall.shards import consensus
from fastmc.tall.subsampling import Subsampling

__all__ = ["Confidence", "DelayedAcceptance", "Firefly", "Subsampling", "consensus"]
