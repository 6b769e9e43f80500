"""Corpus-level inference: Lagrangian relaxation and posterior regularization."""
