"""Grammar induction: a parser from tagged text without trees. It does not import torch."""

from fastparse.induction.entry_point import induce
from fastparse.induction.guidance import Guided, add_induced_guide
from fastparse.induction.parser import InducedParser
from fastparse.induction.settings import Settings

__all__ = ["Guided", "InducedParser", "Settings", "add_induced_guide", "induce"]
