"""The neural parser and its training. Importing the settings does not import torch."""

__lazy_modules__ = ["fastparse.nn.parser", "fastparse.nn.training"]

from fastparse.nn.parser import Parser
from fastparse.nn.settings import PRESETS, Progress, Settings
from fastparse.nn.training import train
from fastparse.parsing import Parsed

__all__ = ["PRESETS", "Parsed", "Parser", "Progress", "Settings", "train"]
