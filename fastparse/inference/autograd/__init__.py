"""torch operators and derivative rules. Importing this package imports torch, and registers them.

An operator takes one matrix, a padded batch, or a vector of packed matrices with their lengths.
Exported programs store the operators' names and schemas, so neither may change.
"""

import importlib

for _name in ("decoding", "sums", "loss", "label_sums", "sibling_sums", "max_marginals"):
    importlib.import_module(f"{__name__}.{_name}")
