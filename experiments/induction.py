"""Reproduce Jiang, Han and Tu (2019): the two tables of their poster, beside its figures.

Then: Convex-MST without and with word-order constraints, and why the regularizers gain little.
Couplings are chosen on development sets. It all takes about nine minutes of one core.
"""

import argparse
from collections.abc import Iterator, Sequence
from statistics import correlation

import numpy as np

from experiments import published
from experiments.induction_data import (
    AttachmentCounts,
    Language,
    compute_mean_accuracy,
    format_bootstrap_gain,
)
from experiments.induction_runs import MONOLINGUAL, LanguagePair, Method, TrainingSetup
from experiments.paper_tables import format_comparison, format_section
from experiments.treebanks import Treebanks, add_treebanks_option
from fastparse.induction import Settings, induce

COUPLINGS = {
    "w": (0.0003, 0.001, 0.003, 0.01, 0.03),
    "e": (0.01, 0.03, 0.1, 0.3, 1),
    "t": (0.01, 0.03, 0.1, 0.3, 1),
}
MODES = "transfer", "joint"
REGULARIZER_NAMES = [f"{name.upper()}-Reg" for name in COUPLINGS]
MONOLINGUAL_LANGUAGES = "fr", "de", "sv", "id", "ko", "ja", "ta"
VARIANTS = {
    "equal amounts of text": (TrainingSetup(equalize_word_counts=True), "joint"),
    "sums over sentences": (TrainingSetup(weight_by_word_count=True), "joint"),
    "ridge 0.001, rule weight 0.1": (
        TrainingSetup(Settings(ridge=0.001, rule_weight=0.1)),
        "transfer",
    ),
    "word-order constraints": (TrainingSetup(constrained=True), "transfer"),
}
PREAMBLE = """\
# Bilingual grammar induction, with the poster's figures in brackets

The poster uses Google's Universal Treebanks v2, and these are Universal Dependencies. The texts and
the conventions for heads differ, so its figures are not comparable with these: compare the gains.
Accuracy is the fraction of correct heads, without punctuation, on test sentences of up to
10 words or of all lengths. A language learns from the tags of its training set, or else from those
of its development set. Intervals are 95%, from a paired bootstrap over the sentences."""


def evaluate_pairs(
    pairs: Sequence[LanguagePair], method: Method, english: bool = False
) -> list[AttachmentCounts]:
    return [pair.evaluate(method, "test", english=english) for pair in pairs]


def select_short_sentences(results: Sequence[AttachmentCounts]) -> list[AttachmentCounts]:
    return [counts.short for counts in results]


def compute_dev_accuracy(pairs: Sequence[LanguagePair], method: Method) -> float:
    """The selection criterion for couplings: the mean accuracy on short and on all sentences."""
    results = [pair.evaluate(method, "dev") for pair in pairs]
    return (
        compute_mean_accuracy(select_short_sentences(results)) + compute_mean_accuracy(results)
    ) / 2


def select_couplings(pairs: Sequence[LanguagePair], mode: str) -> list[Method]:
    """For each regularizer, select the coupling with the best mean over `pairs`."""
    scale = (
        0.1 if pairs[0].setup.weight_by_word_count else 1
    )  # Most targets then weigh about a tenth as much.
    return [
        max(
            (Method(mode, name, scale * c) for c in values),
            key=lambda m: compute_dev_accuracy(pairs, m),
        )
        for name, values in COUPLINGS.items()
    ]


def compute_poster_rows(
    pairs: Sequence[LanguagePair], methods: Sequence[Method], english: bool
) -> np.ndarray:
    """[each language and the two means, Convex-MST and each method's gain]"""
    columns = []
    for method in (MONOLINGUAL, *methods):
        results = evaluate_pairs(pairs, method, english)
        columns.append(
            [
                *(counts.accuracy for counts in select_short_sentences(results)),
                compute_mean_accuracy(select_short_sentences(results)),
                compute_mean_accuracy(results),
            ]
        )
    rows = np.transpose(columns)
    rows[:, 1:] -= rows[:, :1]
    return rows


def format_cells(
    name: str, measured: Sequence[float], published_values: Sequence[float]
) -> list[str]:
    digits = 2 if "mean" in name else 1
    return list(
        map(format_comparison, measured, published_values, [f".{digits}f", *[f"+.{digits}f"] * 4])
    )


def format_couplings(methods: Sequence[Method]) -> str:
    return "Couplings: " + ", ".join(f"{m.regularizer} {m.coupling:g}" for m in methods) + "."


def format_transfer_table(pairs: Sequence[LanguagePair]) -> str:
    methods = select_couplings(pairs, "transfer")
    measured = compute_poster_rows(pairs, [Method("direct"), *methods], False)
    rows = [
        [name, *format_cells(name, row, published_values)]
        for row, (name, published_values) in zip(
            measured, published.INDUCTION_TRANSFER.items(), strict=True
        )
    ]
    header = ["", "C-MST", "D-Tran", *REGULARIZER_NAMES]
    return format_section("Transfer from English", header, rows, format_couplings(methods))


def format_joint_table(pairs: Sequence[LanguagePair]) -> str:
    methods = select_couplings(pairs, "joint")
    measured = [
        compute_poster_rows(pairs, [Method("combined"), *methods], language_index)
        for language_index in (True, False)
    ]
    rows = [
        [
            name,
            label,
            *format_cells(name, measured[language_index][row], published_values[language_index]),
        ]
        for row, (name, published_values) in enumerate(published.INDUCTION_JOINT.items())
        for language_index, label in enumerate(("en", "other" if "mean" in name else name))
    ]
    header = ["English with", "scored", "C-MST", "COMB", *REGULARIZER_NAMES]
    return format_section("Joint training", header, rows, format_couplings(methods))


def format_all_lengths_table(pairs: Sequence[LanguagePair], mode: str, baseline: str) -> str:
    """One of the two tables again, by language, where the poster has only the mean."""
    methods = MONOLINGUAL, Method(baseline), *select_couplings(pairs, mode)
    rows = []
    for code, pair in zip(published.INDUCTION_LANGUAGES, pairs, strict=True):
        for english in (True, False) if mode == "joint" else (False,):
            reference, *others = (
                pair.evaluate(method, "test", english=english).accuracy for method in methods
            )
            changes = (f"{accuracy - reference:+.1f}" for accuracy in others)
            rows.append([code, "en" if english else code, f"{reference:.1f}", *changes])
    header = [
        "English with",
        "scored",
        "C-MST",
        "COMB" if mode == "joint" else "D-Tran",
        *REGULARIZER_NAMES,
    ]
    return format_section("The same on sentences of all lengths", header, rows)


def format_gains(
    before: Sequence[AttachmentCounts], after: Sequence[AttachmentCounts]
) -> list[str]:
    return [
        format_bootstrap_gain(select_short_sentences(before), select_short_sentences(after)),
        format_bootstrap_gain(before, after),
    ]


def format_significance_table(pairs: Sequence[LanguagePair]) -> str:
    rows, reference = [], evaluate_pairs(pairs, MONOLINGUAL)
    for mode in MODES:
        methods_by_language = [select_couplings([pair], mode) for pair in pairs]
        for index, (name, method) in enumerate(
            zip(REGULARIZER_NAMES, select_couplings(pairs, mode), strict=True)
        ):
            selected = [
                p.evaluate(m[index], "test")
                for p, m in zip(pairs, methods_by_language, strict=True)
            ]
            rows.append(
                [
                    f"{name} {mode}",
                    "one for all",
                    *format_gains(reference, evaluate_pairs(pairs, method)),
                ]
            )
            rows.append(["", "each language's", *format_gains(reference, selected)])
    note = "A coupling per language is selected on that language's development trees."
    return format_section(
        "Mean gains", ["", "coupling", "up to 10 words", "all lengths"], rows, note
    )


def format_coupling_table(pairs: Sequence[LanguagePair]) -> str:
    def compute_language_gains(method: Method) -> list[float]:
        return [
            compute_dev_accuracy([pair], method) - compute_dev_accuracy([pair], MONOLINGUAL)
            for pair in pairs
        ]

    direct = compute_language_gains(Method("direct"))
    rows = [["D-Tran", "", *(f"{gain:+.1f}" for gain in (*direct, np.mean(direct))), ""]]
    for mode in MODES:
        for name, (regularizer, values) in zip(REGULARIZER_NAMES, COUPLINGS.items(), strict=True):
            for value in values:
                language_gains = compute_language_gains(Method(mode, regularizer, value))
                has_variance = np.ptp(language_gains) > 0 and np.ptp(direct) > 0
                correlation_text = (
                    f"{correlation(language_gains, direct):.2f}" if has_variance else ""
                )
                texts = (f"{gain:+.1f}" for gain in (*language_gains, np.mean(language_gains)))
                rows.append([f"{name} {mode}", f"{value:g}", *texts, correlation_text])
    header = ["", "coupling", *published.INDUCTION_LANGUAGES, "mean", "correlation with D-Tran"]
    return format_section("Gains on the development sets, by coupling", header, rows)


def format_accuracies(results: Sequence[AttachmentCounts], digits: int = 1) -> str:
    accuracies = map(compute_mean_accuracy, (select_short_sentences(results), results))
    return " / ".join(f"{accuracy:.{digits}f}" for accuracy in accuracies)


def format_variants_table(english: Language, others: Sequence[Language]) -> str:
    rows = []
    for title, (setup, mode) in VARIANTS.items():
        pairs = [LanguagePair(english, other, setup) for other in others]
        reference = evaluate_pairs(pairs, MONOLINGUAL)
        for name, method in zip(REGULARIZER_NAMES, select_couplings(pairs, mode), strict=True):
            labels = [
                title,
                format_accuracies(reference),
                f"{name} {mode}",
                f"{method.coupling:g}",
            ]
            rows.append([*labels, *format_gains(reference, evaluate_pairs(pairs, method))])
    header = ["with", "C-MST", "", "coupling", "up to 10 words", "all lengths"]
    return format_section("Mean gains in other settings", header, rows)


def format_monolingual_table(languages: dict[str, Language]) -> str:
    results, gaps = {}, {}
    for code, language in languages.items():
        gold, constraints = language.load_gold("test"), language.constraints
        unconstrained, constrained = (
            induce(language.short_sentences),
            induce(language.short_sentences, constraints=constraints),
        )
        results[code] = [
            gold.evaluate_parser(p, parse_constraints)
            for parse_constraints in ((), constraints)
            for p in (unconstrained, constrained)
        ]
        results[code].append(
            gold.evaluate_parser(induce(language.short_sentences, settings=Settings(steps=100)))
        )
        gaps[code] = f"{len(language.short_sentences):,}", f"{unconstrained.gap:.4f}"
    rows = [
        [code, *gaps[code], *(format_accuracies([counts]) for counts in row)]
        for code, row in results.items()
    ]
    for codes in (MONOLINGUAL_LANGUAGES, published.INDUCTION_LANGUAGES):
        columns = list(zip(*map(results.get, codes), strict=True))
        rows.append(
            [
                f"mean of {' '.join(codes)}",
                "",
                "",
                *(format_accuracies(column, 2) for column in columns),
            ]
        )
    header = ["", "sentences", "gap", "C-MST", "constraints in training", "in parsing", "in both"]
    header.append("C-MST in 100 steps")
    note = "Constraints in training gain, over the nine: {}; on all lengths: {}."
    note = note.format(*format_gains(*columns[:2]))
    note += "\nThey come from the language's word orders. Its treebank is not used to predict them."
    return format_section("One language: up to 10 words / all lengths", header, rows, note)


def generate_sections(treebanks: Treebanks, *, tables_only: bool) -> Iterator[str]:
    codes = dict.fromkeys(["en", *published.INDUCTION_LANGUAGES, *MONOLINGUAL_LANGUAGES])
    languages = {code: Language(treebanks, code) for code in codes}
    others = [languages[code] for code in published.INDUCTION_LANGUAGES]
    pairs = [LanguagePair(languages["en"], other, TrainingSetup()) for other in others]
    yield PREAMBLE
    yield format_transfer_table(pairs)
    yield format_all_lengths_table(pairs, "transfer", "direct")
    yield format_joint_table(pairs)
    yield format_all_lengths_table(pairs, "joint", "combined")
    yield format_significance_table(pairs)
    if not tables_only:
        yield format_monolingual_table(languages)
        yield format_coupling_table(pairs)
        yield format_variants_table(languages["en"], others)


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="python -m experiments.induction", description=__doc__)
    add_treebanks_option(parser)
    parser.add_argument("--tables-only", action="store_true", help="stop after the mean gains")
    arguments = parser.parse_args(argv)
    try:
        for text in generate_sections(
            Treebanks(arguments.treebanks), tables_only=arguments.tables_only
        ):
            print(text, end="\n\n", flush=True)
    except (ValueError, OSError) as error:
        parser.exit(1, f"error: {error}\n")


if __name__ == "__main__":
    main()
