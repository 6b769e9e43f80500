"""Scored corpora, and the passes that solvers run over them."""

from fastparse.corpus.scored_corpus import ScoredCorpus

__all__ = ["ScoredCorpus"]
