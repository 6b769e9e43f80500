"""A distribution over trees, in the style of torch.distributions. This package imports torch."""

import sys

from fastparse.distribution.tree_distribution import TreeDistribution

__all__ = ["TreeDistribution"]

# `torch.compile` cannot trace the lazy import of this name, so this replaces it.
vars(sys.modules["fastparse"])["TreeDistribution"] = TreeDistribution
