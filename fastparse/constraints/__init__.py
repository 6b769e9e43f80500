"""Corpus-level constraints: ratios between arc sets, their matrix form and their TOML format."""
