"""Commands that reproduce the paper's results and rebuild the built-in typological data."""
