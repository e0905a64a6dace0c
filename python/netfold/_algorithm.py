"""Base classes for algorithms written in Python."""

from __future__ import annotations

import abc
from typing import TYPE_CHECKING

import torch

if TYPE_CHECKING:
    from netfold._network import Network


class Algorithm:
    """The running side of one algorithm. Override what it needs."""

    def loss(self) -> torch.Tensor | None:
        """Its term of the training loss."""
        return None

    def step(self) -> None:
        """Called before each batch."""

    def epoch_step(self) -> None:
        """Called before each epoch."""

    def statistics(self) -> dict[str, float]:
        return {}

    def stage(self) -> str:
        """One of "uncompressed", "partial" and "full"."""
        return "full"


class AlgorithmBuilder(abc.ABC):
    """Sets one algorithm up when a network commits. Builders run in the order of `priority`."""

    priority: int = 0

    @property
    def name(self) -> str:
        return type(self).__name__

    @abc.abstractmethod
    def build(self, draft: Network) -> Algorithm | None:
        """Registers its commands on `draft`, which takes effect only if the whole commit does."""
