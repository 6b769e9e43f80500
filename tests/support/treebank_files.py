"""A well-formed CoNLL-U text, and the directory of the evaluation data."""

import os
from pathlib import Path

import pytest

WELL_FORMED_TEXT = """\
# newdoc
# sent_id = 1
# text = Ana can't swim; Bo can
1|Ana|Ana|PROPN|_|_|4|nsubj|4:nsubj|_
2-3|can't|_|_|_|_|_|_|_|_
2|ca|can|AUX|_|_|4|aux|4:aux|_
3|n't|not|PART|_|_|4|advmod|4:advmod|_
4|swim|swim|VERB|_|_|0|root|0:root|SpaceAfter=No
5|;|;|PUNCT|_|_|7|punct|7.1:punct|_
6|Bo|Bo|PROPN|_|_|7|nsubj|7.1:nsubj|Odd==a
7|can|can|AUX|_|_|4|conj|7.1:aux|_
7.1|swim|swim|VERB|_|_|_|_|4:conj|_

# sent_id = 2
#no space, no value
1|cafe\u0301|_|NOUN|_|_|0|root|_|_
2|#|_|SYM|_|_|3|dep|_|_
3|10 000\u2028|_|NUM|_|_|1|nmod:poss|_|_

""".replace("|", "\t")
DATA_DIRECTORY = Path(os.environ.get("FASTPARSE_DATA", "missing"))
requires_data = pytest.mark.skipif(
    "FASTPARSE_DATA" not in os.environ, reason="FASTPARSE_DATA is not set"
)
