"""Update docs/results/benchmarks.md and its plot from saved results: `python -m benchmarks.page`.

Each generated table on that page follows an HTML comment with its key in `TABLE_FORMATTERS`.
"""

import re
import statistics
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path

from benchmarks import plot
from benchmarks.results import FASTPARSE, Results, format_number, format_table

RESULTS_DIRECTORY = Path(__file__).parents[1] / "docs" / "results"

TRANSFORM_TITLES = {
    "JAX jit": "`jax.jit`, to the NumPy call",
    "JAX vmap": "`jax.vmap`, to the batched call",
    "vmap of": "`torch.vmap` of a function, to the batched call",
    "TreeDistribution, vmap": "`torch.vmap` of a member, to the batched call",
    "compiled labelled step": "a compiled labelled loss step, to the eager one",
    "TreeDistribution, compiled": "a compiled labelled `log_prob` step, to the eager one",
    "TreeDistribution, one sentence": "a member per sentence, without gradient, to one batch",
}

type Case = tuple[str, str]  # A job and a workload.


def format_milliseconds(results: Results, job: str, workload: str) -> str:
    return format_number((results.get_seconds(job, workload) or 0) * 1e3)


def format_ratio(results: Results, job: str, workload: str, implementation: str) -> str:
    return format_number(results.compute_ratio(job, workload, implementation))


def select_cases(
    results: Results, job_prefixes: Iterable[str], workload_pattern: str = ".*"
) -> list[Case]:
    """Return the matching cases, grouped by prefix and otherwise in execution order."""
    cases = dict.fromkeys(key[:2] for key in results.timings)
    return [
        (job, workload)
        for prefix in job_prefixes
        for job, workload in cases
        if job.startswith(prefix) and re.fullmatch(workload_pattern, workload)
    ]


def list_baselines(results: Results, job: str, workload: str) -> list[str]:
    return [key[2] for key in results.timings if key[:2] == (job, workload) and key[2] != FASTPARSE]


def format_cases(results: Results, cases: Iterable[Case]) -> str:
    rows = []
    for case in cases:
        ratios = (
            f"{baseline} {format_ratio(results, *case, baseline)}"
            for baseline in list_baselines(results, *case)
        )
        rows.append([*case, format_milliseconds(results, *case), ", ".join(ratios)])
    return format_table(["job", "workload", "ms", "relative time of others"], rows)


def format_jobs(results: Results, *, prefixes: list[str], workloads: str = ".*") -> str:
    return format_cases(results, select_cases(results, prefixes, workloads))


def format_kernels(results: Results) -> str:
    workloads = ["ur", "en", "512x10", "128x40", "32x150", "4x500"]
    rows = []
    for job in plot.PANELS:
        times = (format_milliseconds(results, job, workload) for workload in workloads)
        rows.append([f"**{job}**, ms", *times])
        for baseline in list_baselines(results, job, workloads[-1]):
            ratios = (format_ratio(results, job, workload, baseline) for workload in workloads)
            rows.append(["fraction of peak" if baseline == "limit" else baseline, *ratios])
    shapes = (workload.replace("x", "×") for workload in workloads[2:])
    return format_table(["", "Urdu", "English", *shapes], rows)


def format_distribution(results: Results) -> str:
    libraries, prefix = ["SuPar", "torch-struct"], "TreeDistribution, projective, "
    rows = []
    for projective_job, workload in select_cases(results, [prefix], r"\d.*"):
        row = [f"`{projective_job.removeprefix(prefix)}`"]
        for job in (projective_job, projective_job.replace("projective", "any tree")):
            row.append(format_milliseconds(results, job, workload))
            row += [format_ratio(results, job, workload, library) for library in libraries]
        rows.append(row)
    return format_table(["member", "projective, ms", *libraries, "any tree, ms", *libraries], rows)


def format_decoders(results: Results) -> str:
    cases = select_cases(results, ["compat."], "en.*")
    return format_cases(results, [case for case in cases if case[0].count(".") < 3])


def format_adapters(results: Results) -> str:
    cells = {
        tuple(job.removeprefix("compat.").rsplit(".", 1)): format_ratio(
            results, job, workload, baseline
        )
        for job, workload in select_cases(results, ["compat."], "en")
        for baseline in list_baselines(results, job, workload)
        if job.count(".") == 3
    }
    adapters = dict.fromkeys(adapter for adapter, _ in cells)
    rows = [
        [f"`{method}`", *(cells.get((adapter, method), "") for adapter in adapters)]
        for method in dict.fromkeys(method for _, method in cells)
    ]
    return format_table(["method", *(f"`{adapter}`" for adapter in adapters)], rows)


def format_transforms(results: Results) -> str:
    rows = []
    for prefix, title in TRANSFORM_TITLES.items():
        slowdowns = sorted(
            1 / ratio
            for case in select_cases(results, [prefix])
            for baseline in list_baselines(results, *case)
            if (ratio := results.compute_ratio(*case, baseline))
        )
        summary = (slowdowns[0], statistics.median(slowdowns), slowdowns[-1]) if slowdowns else ()
        rows.append([title, *map(format_number, summary)])
    return format_table(["relative time of", "least", "median", "most"], rows)


TABLE_FORMATTERS: dict[str, Callable[[Results], str]] = {
    "kernels": format_kernels,
    "calls": partial(format_jobs, prefixes=["mst, ", "eisner, "]),
    "training": partial(format_jobs, prefixes=[""], workloads="32x40, cpu tensors"),
    "losses": partial(format_jobs, prefixes=["CRF loss", "entropy"], workloads=".*cpu tensors"),
    "worst_cases": partial(format_jobs, prefixes=["long ", "padded "]),
    "distribution": format_distribution,
    "max_marginals": partial(
        format_jobs, prefixes=["non-projective max", "projective max"], workloads="en|128x40|4x500"
    ),
    "transforms": format_transforms,
    "decoders": format_decoders,
    "adapters": format_adapters,
    "patches": partial(format_jobs, prefixes=["patch, "]),
    "solvers": partial(format_jobs, prefixes=["LR", "PR"], workloads=".*(?<! words)"),
    "large": partial(format_jobs, prefixes=["LR", "PR", "save"], workloads=".* words"),
    "induction": partial(format_jobs, prefixes=["induc"]),
}


def update_tables(text: str, results: Results) -> str:
    def replace_table(match: re.Match[str]) -> str:
        return f"<!-- {match[1]} -->\n\n{TABLE_FORMATTERS[match[1]](results)}\n"

    return re.sub(r"<!-- (\w+) -->\n\n(\|.*\n)+", replace_table, text)


def main() -> None:
    if not (results := Results.load()).timings:
        raise SystemExit("no saved results: run `pytest benchmarks/` first")
    page = RESULTS_DIRECTORY / "benchmarks.md"
    page.write_text(update_tables(page.read_text("utf-8"), results), "utf-8")
    plot.draw_plot(results, RESULTS_DIRECTORY / "lengths.svg")


if __name__ == "__main__":
    main()
