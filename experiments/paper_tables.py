"""The paper's tables and side results as Markdown. The published figures are in brackets."""

from collections.abc import Callable, Iterable, Sequence
from statistics import correlation, fmean

from experiments import published
from experiments.transfer import TransferExperiment, count_template_ratios
from fastparse.typology import find_typology

METHODS = "lr", "pr"
SEEDS = range(5)
SAMPLED_ARC_COUNT = 300
RELATED_LANGUAGES = "hi", "ur"  # Either language's treebank would leak the other's C1.


def format_table_1(english: TransferExperiment, targets: Sequence[TransferExperiment]) -> str:
    def compute_row(target: TransferExperiment) -> list[float]:
        row = [target.baseline]
        for method in METHODS:
            wals_uas = target.compute_uas(target.build_wals_constraints(), method)
            row += [target.compute_uas(target.oracle, method), wals_uas, wals_uas - target.baseline]
        return row

    def format_cells(measured: Iterable[float], published_value: Iterable[float]) -> Iterable[str]:
        return map(
            format_comparison, measured, published_value, [".1f", *[".1f", ".1f", "+.1f"] * 2]
        )

    rows = [
        [
            target.language + "*" * (not target.has_held_out_sample),
            _format_features(target.language),
            *format_cells(compute_row(target), published.TABLE_1[target.language]),
        ]
        for target in (english, *targets)
    ]
    means = map(fmean, zip(*map(compute_row, targets), strict=True))
    rows.append([f"mean of {len(targets)}", "", *format_cells(means, published.TABLE_1_MEAN)])
    header = ["language", "83A 85A 87A", "baseline"]
    header += [f"{m.upper()} {name}" for m in METHODS for name in ("oracle", "WALS", "gain")]
    note = (
        "Features are like English (+), opposite (-), without a dominant order (0) or unknown (?)."
        "\nA gain is that of WALS over the baseline. The mean excludes English. An asterisk marks"
        "\noracle ratios that come from the test set, because there is no other split."
    )
    return format_section("Table 1: UAS by language", header, rows, note)


def format_table_2(targets: Sequence[TransferExperiment]) -> str:
    scores = [fmean(column) for column in zip(*map(_run_ablation, targets), strict=True)]
    coverage = map(fmean, zip(*(target.coverage for target in targets), strict=True))
    uas, gains = zip(*published.TABLE_2, strict=True)
    columns = (
        ["baseline", "projective", "projective, C1", "projective, C2", "projective, C3", "all"],
        map(format_comparison, scores, uas),
        ["", "", *map(format_comparison, coverage, published.COVERAGE, [".2f"] * 3), ""],
        ["", *map(format_comparison, _compute_gains(scores), gains[1:], ["+.1f"] * 5)],
    )
    return format_section(
        "Table 2: each oracle constraint separately, by LR",
        ["constraints", "mean UAS", "coverage", "gain"],
        zip(*columns, strict=True),
        "A single constraint's gain is over projective trees, and the others' over the baseline.",
    )


def format_table_3(english: TransferExperiment, hindi: TransferExperiment) -> str:
    trees = english.sample, hindi.baseline_trees, hindi.sample
    by_constraint = zip(
        zip(*map(count_template_ratios, trees), strict=True), published.HINDI_RATIOS, strict=True
    )
    ratio_cells = [
        list(map(format_comparison, measured, published_value, [".2f"] * 3))
        for measured, published_value in by_constraint
    ]
    rows = zip(
        ["projective", "C1", "C2", "C3", "all"],
        [[""] * 3, *ratio_cells, [""] * 3],
        map(
            format_comparison, _compute_gains(_run_ablation(hindi)), published.TABLE_3, ["+.1f"] * 5
        ),
        strict=True,
    )
    return format_section(
        "Table 3: Hindi",
        ["constraint", "English gold", "Hindi baseline", "Hindi gold", "gain"],
        [[name, *cells, gain] for name, cells, gain in rows],
    )


def format_additional_results(
    english: TransferExperiment, targets: Sequence[TransferExperiment]
) -> str:
    gaps = [target.compute_ratio_gap(english) for target in targets]
    pearson = correlation(
        gaps, [target.compute_uas(target.oracle) - target.baseline for target in targets]
    )
    hard_gains = {
        target.language: target.compute_uas(target.build_hard_wals_constraints()) - target.baseline
        for target in targets
    }
    improved_count = sum(gain > 0 for gain in hard_gains.values())
    sampled = [target for target in targets if target.has_held_out_sample]
    sampled_gain = _format_mean_gain(
        sampled,
        lambda target: fmean(
            target.compute_uas(target.build_sampled_constraints(SAMPLED_ARC_COUNT, seed))
            for seed in SEEDS
        ),
    )
    oracle = _format_mean_gain(sampled, lambda target: target.compute_uas(target.oracle))
    strict = _format_mean_gain(
        targets,
        lambda target: target.compute_uas(
            target.build_wals_constraints(
                exclude=RELATED_LANGUAGES * (target.language in RELATED_LANGUAGES)
            )
        ),
    )
    rows = [
        ["correlation of ratio gap and oracle gain", f"{pearson:.3f}", f"{published.CORRELATION}"],
        ["hard WALS: languages that gain", f"{improved_count} of {len(targets)}", "half"],
        ["hard WALS: mean gain", f"{fmean(hard_gains.values()):+.1f}", ""],
        ["hard WALS: gain on Estonian", f"{hard_gains['et']:+.1f}", "about -3"],
        [
            f"{SAMPLED_ARC_COUNT} arcs: mean gain on {len(sampled)} languages",
            sampled_gain,
            "as the oracle",
        ],
        [f"oracle: mean gain on those {len(sampled)}", oracle, ""],
        ["WALS: mean gain with hi and ur excluded together", strict, ""],
    ]
    note = (
        "Hard WALS sets C2 and C3 to 0 or 1 where an order dominates, and keeps C1. The arcs are"
        "\nthe heads of random nouns, adpositions and adjectives outside the test set, in"
        f" {len(SEEDS)} draws."
    )
    return format_section("Side results, by LR", ["result", "fastparse", "paper"], rows, note)


def format_second_source(source: str, targets: Sequence[TransferExperiment]) -> str:
    rows = [["baseline UAS", f"{fmean(target.baseline for target in targets):.1f}", ""]]
    for method in METHODS:
        gain = _format_mean_gain(
            targets, lambda target, method=method: target.compute_uas(target.oracle, method)
        )
        published_value = f"{published.HEBREW_GAINS[method]:+.1f}"
        rows.append([f"{method.upper()} oracle gain", gain, published_value])
    header = [f"mean of {len(targets)} languages", f"fastparse, from {source}", "paper, from he"]
    return format_section("A second source language", header, rows)


def format_solvers(targets: Sequence[TransferExperiment]) -> str:
    def build_row(method: str, schedule: str) -> list[str]:
        return [
            method.upper() + (", paper's schedule" if schedule == "paper" else ", default solver"),
            _format_mean_gain(
                targets, lambda target: target.compute_uas(target.oracle, method, schedule), 2
            ),
            _format_mean_gain(
                targets,
                lambda target: target.compute_uas(
                    target.build_wals_constraints(), method, schedule
                ),
                2,
            ),
            _format_mean_gain(
                targets,
                lambda target: target.compute_uas(
                    target.build_default_wals_constraints(), method, schedule
                ),
                2,
            ),
        ]

    return format_section(
        "Mean gain by solver",
        ["solver", "oracle", "WALS", "WALS, fastparse's defaults"],
        [build_row(method, schedule) for method in METHODS for schedule in ("paper", "auto")],
        "The tables above use the paper's schedules. By default fastparse solves to convergence,"
        "\nleaves unknown orders free, and gives C1 a narrower margin.",
    )


def _run_ablation(target: TransferExperiment) -> list[float]:
    separate = (target.compute_uas([constraint]) for constraint in target.oracle)
    return [target.baseline, target.compute_uas([]), *separate, target.compute_uas(target.oracle)]


def _compute_gains(ablation: Sequence[float]) -> list[float]:
    baseline, projective, *separate, combined = ablation
    return [projective - baseline, *(uas - projective for uas in separate), combined - baseline]


def _format_mean_gain(
    targets: Sequence[TransferExperiment],
    uas: Callable[[TransferExperiment], float],
    digits: int = 1,
) -> str:
    return f"{fmean(uas(target) - target.baseline for target in targets):+.{digits}f}"


def _format_features(language: str) -> str:
    orders, english = find_typology(language).orders, find_typology("en").orders
    return " ".join(
        {english[name]: "+", "both": "0", None: "?"}.get(orders.get(name), "-")
        for name in ("object", "adposition", "adjective")
    )


def format_comparison(measured: float, published_value: float, format_spec: str = ".1f") -> str:
    return f"{measured:{format_spec}} ({published_value:{format_spec}})"


def format_section(
    title: str, header: Sequence[str], rows: Iterable[Sequence[str]], note: str = ""
) -> str:
    cells = [header, *rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    cells.insert(1, ["-" * width for width in widths])
    lines = "\n".join(f"| {' | '.join(map(str.ljust, row, widths))} |" for row in cells)
    return "\n\n".join(filter(None, [f"## {title}", lines, note]))
