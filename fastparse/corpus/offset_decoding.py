"""Decodes tagged sentences with fitted offsets."""

import warnings
from functools import lru_cache
from itertools import repeat
from typing import cast

import numpy as np

from fastparse import _core
from fastparse.arrays.options import resolve_tree_options
from fastparse.arrays.score_batch import read_scores
from fastparse.arrays.tags import ConstraintWarning, Tag, build_tag_index, diagnose_missing_tag
from fastparse.arrays.types import Array, Lengths, Scores, TagSequences
from fastparse.corpus.mask_detection import MIN_MASK_COST
from fastparse.corpus.mask_guard import compute_adjustment_bound
from fastparse.corpus.offsets import Offsets
from fastparse.corpus.pass_runner import PassRunner
from fastparse.corpus.shard import read_shard
from fastparse.distributed.communicator import Communicator
from fastparse.runtime import PACKAGE_PREFIX

_TAG_TYPES = {str, int}
_build_cached_tag_index = lru_cache(maxsize=16)(build_tag_index)


def decode_with_offsets(
    scores: object, lengths: Lengths, tags: TagSequences | None, offsets: Offsets
) -> "_core.BatchResult":
    """Return the heads in the form and array library of `scores`."""
    if lengths is None and (heads := _decode_one_sentence(scores, tags, offsets)) is not None:
        return heads
    shard = read_shard(cast("Scores", scores), lengths, tags, limit_chunk_size=offsets.mbr)
    _check_tag_set(shard.tag_names, offsets)
    chunk_heads = PassRunner(shard, offsets, Communicator()).decode_heads()
    return cast("_core.BatchResult", shard.format_heads(chunk_heads))


def _decode_one_sentence(scores: object, tags: object, offsets: Offsets) -> Array | None:
    """Decode one matrix without a `PassRunner`, whose construction would take most of the time.

    Returns None for any input that needs an error, a warning or protection of its masks.
    """
    if offsets.mbr or getattr(scores, "ndim", None) != 2 or type(tags) is not list or not tags:
        return None
    word_tags = tags[0] if len(tags) == 1 and type(tags[0]) is list else tags
    if not {*map(type, word_tags)} <= _TAG_TYPES:
        return None
    other_index = len(offsets.tags) + 1
    indices = bytes(
        map(_build_cached_tag_index(tuple(offsets.tags)).get, word_tags, repeat(other_index))
    )
    table, word_count = offsets.table + offsets.bonuses, len(indices)
    table_range = float(table.max() - table.min())
    if (
        indices.count(other_index) == word_count
        or getattr(scores, "shape", None) != (word_count + 1, word_count + 1)
        or compute_adjustment_bound(offsets, word_count, table_range) >= MIN_MASK_COST
    ):
        return None
    batch = read_scores(scores, None)
    options = resolve_tree_options(offsets.projective, offsets.single_root)
    adjustment = np.frombuffer(indices, np.uint8), table, offsets.scale, offsets.distance
    heads: Array = batch.format_heads(
        _core.decode_and_count_arcs(batch.native, options, adjustment)[0]
    )
    return heads


def _check_tag_set(tag_names: tuple[Tag, ...], offsets: Offsets) -> None:
    if tag_names and offsets.tags and {*map(type, tag_names)}.isdisjoint(map(type, offsets.tags)):
        raise ValueError(
            f"tags must have the type of offsets.tags, such as {offsets.tags[0]!r}, got"
            f" {tag_names[0]!r}"
        )
    present_tags = build_tag_index(tag_names)
    if present_tags and present_tags.keys().isdisjoint(offsets.tags):
        # A short sentence can lack every tag, so only a different tag set is reported.
        for tag in offsets.tags:
            if diagnosis := diagnose_missing_tag(tag, tag_names):
                message = f"the offsets match no arc: no word is tagged {tag!r}; {diagnosis}"
                warnings.warn(message, ConstraintWarning, skip_file_prefixes=(PACKAGE_PREFIX,))
                break
