"""Fast dependency tree decoding, marginals and corpus-constrained inference."""

# Decoding needs none of these. The first three import torch, which takes a second or more.
__lazy_modules__ = [
    "fastparse.compat.patching",
    "fastparse.distribution",
    "fastparse.nn.parser",
    "fastparse.c_api",
    "fastparse.constraints.arc_sets",
    "fastparse.constraints.counting",
    "fastparse.constraints.files",
    "fastparse.constraints.prior",
    "fastparse.constraints.ratios",
    "fastparse.solvers.constrained",
    "fastparse.solvers.result",
    "fastparse.typology",
]

import contextlib
import pkgutil

# Python started in a checkout imports this directory; the extension is in the installed one.
__path__ = pkgutil.extend_path(__path__, __name__)

from fastparse.arrays.tags import ConstraintWarning
from fastparse.c_api import get_include
from fastparse.compat.patching import patch
from fastparse.constraints.arc_sets import ROOT, ArcSet, arcs
from fastparse.constraints.counting import count_constraints, count_ratios
from fastparse.constraints.files import load_constraints, save_constraints
from fastparse.constraints.prior import Prior
from fastparse.constraints.ratios import Constraint, precedes, precedes_head
from fastparse.corpus.offsets import Offsets
from fastparse.corpus.scored_corpus import ScoredCorpus
from fastparse.distribution import TreeDistribution
from fastparse.inference.crf_loss import compute_crf_loss
from fastparse.inference.labelled import LabelledTrees
from fastparse.inference.operator_registration import register_operators_with_torch
from fastparse.inference.restriction import restrict
from fastparse.inference.trees import decode, log_partition, marginals
from fastparse.inference.unique import UniqueTrees, decode_unique
from fastparse.runtime import __version__, build_info, get_num_threads, set_num_threads
from fastparse.solvers.constrained import constrained_decode
from fastparse.solvers.result import Result
from fastparse.typology import constraints_from_treebank, constraints_from_typology, universal_prior

# This import is eager on Python 3.12, whose GPU images may lack the parser's dependencies.
with contextlib.suppress(ModuleNotFoundError):
    from fastparse.nn.parser import Parser

__all__ = [
    "ROOT",
    "ArcSet",
    "Constraint",
    "ConstraintWarning",
    "LabelledTrees",
    "Offsets",
    "Parser",
    "Prior",
    "Result",
    "ScoredCorpus",
    "TreeDistribution",
    "UniqueTrees",
    "__version__",
    "arcs",
    "build_info",
    "compute_crf_loss",
    "constrained_decode",
    "constraints_from_treebank",
    "constraints_from_typology",
    "count_constraints",
    "count_ratios",
    "decode",
    "decode_unique",
    "get_include",
    "get_num_threads",
    "load_constraints",
    "log_partition",
    "marginals",
    "patch",
    "precedes",
    "precedes_head",
    "restrict",
    "save_constraints",
    "set_num_threads",
    "universal_prior",
]

register_operators_with_torch()
