"""Validation and conversion of the arrays that callers pass."""
