"""Print what each component of the default `parse` adds, as means over the paper's 19 languages.

No ratio is predicted from the target language's treebank, and Hindi and Urdu are excluded
together. Annotated samples never come from the set that is scored.
"""

import argparse
import functools
import os
import random
import warnings
from collections.abc import Callable, Sequence
from itertools import product
from pathlib import Path

import numpy as np

import fastparse
from experiments.induction_data import (
    AttachmentCounts,
    compute_mean_accuracy,
    format_bootstrap_gain,
)
from experiments.published import TABLE_1
from experiments.treebanks import Treebanks, add_treebanks_option
from fastparse.nn import Parser
from fastparse.treebank import Sentence, evaluate, read_conllu
from fastparse.treebank.evaluation import UNSCORED_TAGS
from fastparse.typology import TypologyWarning, find_language

LANGUAGES = [code for code in TABLE_1 if code != "en"]
RELATED_LANGUAGES = "hin", "urd"
SMALL_FILE_SIZES = 1, 10, 100
SMALL_FILE_SENTENCE_COUNT = 100  # Per language, split into files of each of those sizes.
PR_OPTIONS: dict[str, object] = {"method": "pr", "projective": True}


class TargetLanguage:
    """One language's sentences to score, and its constraints."""

    def __init__(
        self, treebanks: Treebanks, language: str, split: str, max_sentence_count: int | None
    ) -> None:
        self.language, path = language, treebanks.find_split(language, split)
        trees = read_conllu(path)
        self.selection = slice(
            None, None, max(len(trees) // max_sentence_count, 1) if max_sentence_count else 1
        )
        self.gold = trees[self.selection]
        self.sample_pool = (
            read_conllu(sample_path)
            if (sample_path := treebanks.find_sample(language)) != path
            else []
        )
        if not self.sample_pool and self.selection.step > 1 and split == "dev":
            self.sample_pool = trees[1 :: self.selection.step]

    def draw_sample(self, size: int) -> list[Sentence]:
        return random.Random(0).sample(self.sample_pool, min(size, len(self.sample_pool)))

    @functools.cache  # noqa: B019
    def build_constraints(
        self, sample_size: int = 0, preset: str = "rich"
    ) -> list[fastparse.Constraint]:
        return fastparse.constraints_from_typology(
            self.language,
            preset=preset,
            sample=self.draw_sample(sample_size) if sample_size else None,
            exclude=RELATED_LANGUAGES
            if find_language(self.language).code in RELATED_LANGUAGES
            else self.language,
        )


# Parses the sentences of a target that have these indices.
type Method = Callable[[TargetLanguage, range], list[Sentence]]
type Scorer = Callable[[TargetLanguage], Sequence[np.ndarray] | fastparse.ScoredCorpus]


def make_parser_method(
    parser: Parser,
    sample_size: int = 0,
    adapt: bool = False,
    preset: str | None = "rich",
    **options: object,
) -> Method:
    def parse(target: TargetLanguage, indices: range) -> list[Sentence]:
        constraints = target.build_constraints(sample_size, preset) if preset else []
        model = parser.adapted(target.draw_sample(sample_size), constraints) if adapt else parser
        return model.parse([target.gold[i] for i in indices], constraints, **options).sentences

    return parse


def make_score_method(
    scores: Scorer, sample_size: int = 0, preset: str | None = "rich", **options: object
) -> Method:
    def decode(target: TargetLanguage, indices: range) -> list[Sentence]:
        constraints = target.build_constraints(sample_size, preset) if preset else []
        gold, corpus = [target.gold[i] for i in indices], scores(target)
        heads = fastparse.constrained_decode(
            [corpus[i] for i in indices], constraints, tags=[s.tags for s in gold], **options
        ).heads
        return [tree.with_tree(row[1:]) for tree, row in zip(gold, heads, strict=True)]

    return decode


def build_parser_rows(parser: Parser) -> dict[str, Method]:
    score_with_hints = functools.cache(
        lambda target: parser.score(target.gold, target.build_constraints())
    )
    baseline_options = {"preset": None, "prior": None, "induce": False}
    return {
        "any tree, no prior": make_parser_method(parser, projective=False, **baseline_options),
        "projective, no prior": make_parser_method(parser, **baseline_options),
        "no constraints, no induced scores": make_parser_method(parser, preset=None, induce=False),
        "no constraints": make_parser_method(parser, preset=None),
        "the paper's constraints": make_parser_method(parser, preset="paper", induce=False),
        "hints only": make_score_method(
            score_with_hints, preset=None, prior=parser.prior, **PR_OPTIONS
        ),
        "language code, no induced scores": make_parser_method(parser, induce=False),
        "language code": make_parser_method(parser),
        "language code, minimum risk": make_parser_method(parser, mbr=True),
        "10 sentences, adapted": make_parser_method(parser, 10, adapt=True),
        "50 sentences, constraints only": make_parser_method(parser, 50),
        "50 sentences, adapted": make_parser_method(parser, 50, adapt=True),
    }


def build_score_rows(scores: Scorer) -> dict[str, Method]:
    prior = fastparse.universal_prior()
    return {
        "no constraints": make_score_method(scores, preset=None),
        "projective": make_score_method(scores, preset=None, **PR_OPTIONS),
        "projective, prior": make_score_method(scores, preset=None, prior=prior, **PR_OPTIONS),
        "the paper's constraints": make_score_method(scores, preset="paper", **PR_OPTIONS),
        "rich constraints, no prior": make_score_method(scores, **PR_OPTIONS),
        "language code": make_score_method(scores, prior=prior, **PR_OPTIONS),
        "language code, minimum risk": make_score_method(
            scores, prior=prior, mbr=True, **PR_OPTIONS
        ),
        "10 sentences": make_score_method(scores, 10, prior=prior, **PR_OPTIONS),
        "50 sentences": make_score_method(scores, 50, prior=prior, **PR_OPTIONS),
    }


def build_untagged_rows(parser: Parser) -> dict[str, Method]:
    """For a model with a pretrained encoder, which is too slow for every row."""
    scores = functools.cache(lambda t: parser.score([Sentence(tree.forms) for tree in t.gold]))

    def make_method(*, constrained: bool, **options: object) -> Method:
        def decode_sentences(target: TargetLanguage, indices: range) -> list[Sentence]:
            heads = fastparse.constrained_decode(
                scores(target), target.build_constraints() * constrained, **options, **PR_OPTIONS
            ).heads
            return [target.gold[i].with_tree(heads[i][1:]) for i in indices]

        return decode_sentences

    prior = fastparse.universal_prior()
    return {
        "no constraints": make_method(constrained=False),
        "prior": make_method(constrained=False, prior=prior),
        "language code": make_method(constrained=True),
        "language code, prior": make_method(constrained=True, prior=prior),
    }


def load_stored_scores(directory: Path) -> Scorer:
    @functools.cache
    def read_scores(target: TargetLanguage) -> Sequence[np.ndarray]:
        with np.load(directory / f"{target.language}.npz") as arrays:
            return fastparse.ScoredCorpus.from_packed(arrays["scores"], arrays["lengths"])[
                target.selection
            ]

    return read_scores


def parse_target(
    method: Method, target: TargetLanguage, file_size: int | None = None
) -> list[Sentence]:
    total = min(len(target.gold), SMALL_FILE_SENTENCE_COUNT) if file_size else len(target.gold)
    files = (
        range(total)[i : i + (file_size or total)] for i in range(0, total, file_size or total)
    )
    return [tree for file in files for tree in method(target, file)]


def measure_accuracy(
    method: Method, target: TargetLanguage, file_size: int | None = None
) -> tuple[float, float]:
    trees = parse_target(method, target, file_size)
    result = evaluate(target.gold[: len(trees)], trees, "paper")
    return result.uas, result.las


def print_induced_table(parser: Parser, targets: Sequence[TargetLanguage]) -> None:
    """Print the gain from adding an induced model's scores to a parser's."""

    def count_attachments(
        method: Method, target: TargetLanguage, file_size: int | None
    ) -> AttachmentCounts:
        counts = []
        for gold, tree in zip(target.gold, parse_target(method, target, file_size), strict=False):
            scored = ~np.isin(gold.tags, UNSCORED_TAGS["paper"])
            counts.append([np.equal(gold.heads, tree.heads)[scored].sum(), scored.sum()])
        return AttachmentCounts(*np.transpose(counts))

    print(
        "| | without | with | gain, 95% interval | languages that gain | least |\n"
        + "|---" * 6
        + "|"
    )
    for size, preset in product((None, SMALL_FILE_SENTENCE_COUNT), ("rich", None)):
        before, after = (
            [
                count_attachments(
                    make_parser_method(parser, preset=preset, induce=use_induction), t, size
                )
                for t in targets
            ]
            for use_induction in (False, True)
        )
        gains = np.array([b.accuracy - a.accuracy for a, b in zip(before, after, strict=True)])
        cells = [
            ("language code" if preset else "no constraints") + f", {size} sentences" * bool(size),
            *(f"{compute_mean_accuracy(counts):.1f}" for counts in (before, after)),
            format_bootstrap_gain(before, after),
            f"{(gains > 0).sum()} of {len(gains)}",
            f"{gains.min():+.1f} ({targets[gains.argmin()].language})",
        ]
        print("|", " | ".join(cells), "|", flush=True)


def print_table(
    rows: dict[str, Method], targets: Sequence[TargetLanguage], small_files: bool
) -> None:
    has_sample = [bool(target.sample_pool) for target in targets]
    print(f"| | UAS | LAS | UAS on the {sum(has_sample)} with samples |\n|---|---|---|---|")
    uas = {}
    for name, method in rows.items():
        needs_sample = "sentences" in name
        result = np.array(
            [
                measure_accuracy(method, t) if t.sample_pool or not needs_sample else (np.nan,) * 2
                for t in targets
            ]
        )
        uas[name] = result[:, 0]
        means = [*result.mean(axis=0), result[has_sample, 0].mean() if any(has_sample) else 0]
        print(
            "|",
            " | ".join([name, *(f"{value:.1f}" if value > 0 else "" for value in means)]),
            "|",
            flush=True,
        )
    before, after = uas["no constraints"], uas["language code"]
    cells = zip(targets, before, after, strict=True)
    print(
        "\nNo constraints, language code:",
        ", ".join(f"{t.language} {a:.1f} {b:.1f}" for t, a, b in cells),
    )
    print(
        f"Least gain: {(after - before).min():+.1f} ({targets[(after - before).argmin()].language})"
    )
    for size in SMALL_FILE_SIZES if small_files else ():
        gains = [
            measure_accuracy(rows["language code"], t, size)[0]
            - measure_accuracy(rows["no constraints"], t, SMALL_FILE_SENTENCE_COUNT)[0]
            for t in targets
        ]
        print(
            f"Files of {size}: mean gain {np.mean(gains):+.1f}, least {min(gains):+.1f}", flush=True
        )


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="python -m experiments.accuracy", description=__doc__)
    add_treebanks_option(parser)
    add = parser.add_argument
    add(
        "table",
        choices=("parser", "scores", "untagged", "induced"),
        help="a parser's trees; its scores, decoded as another parser's; its trees from word"
        " forms only; what induced scores add",
    )
    add(
        "--model",
        type=Path,
        help="a model directory (default: the embedded model; for scores, $FASTPARSE_DATA/scores)",
    )
    add("--split", choices=("dev", "test"), default="test")
    add("--languages", nargs="+", default=LANGUAGES, metavar="CODE")
    add(
        "--sentences",
        type=int,
        metavar="N",
        help="score about this many per language, evenly spaced",
    )
    arguments = parser.parse_args(argv)
    warnings.simplefilter("ignore", TypologyWarning)
    try:
        treebanks = Treebanks(arguments.treebanks)
        targets = [
            TargetLanguage(treebanks, code, arguments.split, arguments.sentences)
            for code in arguments.languages
        ]
        if arguments.table == "induced":
            return print_induced_table(Parser.load(arguments.model), targets)
        if arguments.table == "scores" and arguments.model is None:
            if arguments.split != "test" or "FASTPARSE_DATA" not in os.environ:
                raise ValueError(
                    "--model is required unless --split is test and FASTPARSE_DATA is set"
                )
            rows = build_score_rows(
                load_stored_scores(Path(os.environ["FASTPARSE_DATA"], "scores"))
            )
        elif arguments.table == "scores":
            model = Parser.load(arguments.model)
            rows = build_score_rows(functools.cache(lambda target: model.score(target.gold)))
        else:
            rows = (build_parser_rows if arguments.table == "parser" else build_untagged_rows)(
                Parser.load(arguments.model)
            )
        print_table(rows, targets, small_files=arguments.table != "untagged")
    except (ValueError, OSError) as error:
        parser.exit(1, f"error: {error}\n")


if __name__ == "__main__":
    main()
