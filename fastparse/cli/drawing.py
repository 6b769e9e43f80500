"""The layout of a tree's arcs, and their rendering with box-drawing characters."""

import unicodedata
from collections.abc import Sequence

UP, DOWN, LEFT, RIGHT = 1, 2, 4, 8
BOX_CHARACTERS = " │││─┘┐┤─└┌├─┴┬┼"  # Indexed by the bit mask of a cell's strokes.


def compute_arc_levels(heads: Sequence[int]) -> list[int]:
    """Return the level of each word's arc: above every shorter overlapping arc, or 0 for a root."""
    levels = [0] * len(heads)
    gap_levels = [0] * len(heads)  # The highest level above the gap after each word.
    for word in sorted(range(len(heads)), key=lambda word: abs(heads[word] - 1 - word)):
        if heads[word] > 0:
            start, end = sorted((word, heads[word] - 1))
            levels[word] = max(gap_levels[start:end]) + 1
            gap_levels[start:end] = [levels[word]] * (end - start)
    return levels


def draw_text_tree(heads: Sequence[int]) -> list[str]:
    """Return one row per word, all of equal width, each ending in an arrow towards the word."""
    levels = compute_arc_levels(heads)
    width = 2 * max(levels) + 2
    strokes = [[0] * width for _ in heads]
    for word, (head, level) in enumerate(zip(heads, levels, strict=True)):
        column = width - 2 * level if head else 0
        start, end = sorted((word, head - 1 if head else word))
        for row in (start, end):
            strokes[row][column] |= RIGHT
            for cell in range(column + 1, width):
                strokes[row][cell] |= LEFT | RIGHT
        for row in range(start, end):
            strokes[row][column] |= DOWN
            strokes[row + 1][column] |= UP
    return ["".join(BOX_CHARACTERS[mask] for mask in row) + ">" for row in strokes]


def is_right_to_left(forms: Sequence[str]) -> bool:
    """Decide by the majority of letters, since a sentence may begin with a Latin-script name."""
    classes = [unicodedata.bidirectional(character) for form in forms for character in form]
    return classes.count("R") + classes.count("AL") > classes.count("L")
