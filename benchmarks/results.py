"""The timings of the benchmarks, which are saved between runs, and the table of targets."""

import json
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path

FASTPARSE = "fastparse"
RESULTS_PATH = Path(__file__).parents[1] / "build" / "benchmarks.json"


@dataclass(frozen=True)
class Timing:
    job: str
    workload: str
    implementation: str
    seconds: float  # The best round.
    target: float | None = None  # For this time divided by fastparse's.
    topic: str | None = None  # Jobs with the same topic are merged in the table of targets.


@dataclass
class Results:
    timings: dict[tuple[str, str, str], Timing] = field(default_factory=dict)

    @staticmethod
    def load() -> "Results":
        results = Results()
        for fields in json.loads(RESULTS_PATH.read_text()) if RESULTS_PATH.exists() else ():
            results.add(Timing(**fields))
        return results

    def save(self) -> None:
        """Cases that were not run retain their previous results."""
        cases = {key[:2] for key in self.timings}
        retained = [
            timing for key, timing in Results.load().timings.items() if key[:2] not in cases
        ]
        RESULTS_PATH.parent.mkdir(exist_ok=True)
        RESULTS_PATH.write_text(
            json.dumps([*map(asdict, [*retained, *self.timings.values()])], indent=0)
        )

    def add(self, timing: Timing) -> None:
        self.timings[timing.job, timing.workload, timing.implementation] = timing

    def get_seconds(self, job: str, workload: str, implementation: str = FASTPARSE) -> float | None:
        timing = self.timings.get((job, workload, implementation))
        return timing and timing.seconds

    def compute_ratio(self, job: str, workload: str, implementation: str) -> float | None:
        """The time of `implementation` divided by fastparse's."""
        reference, other = (
            self.get_seconds(job, workload),
            self.get_seconds(job, workload, implementation),
        )
        return reference and other and other / reference

    def format_targets(self) -> str:
        groups = defaultdict(list)
        for key, timing in self.timings.items():
            if timing.target and (ratio := self.compute_ratio(*key)):
                case = f"{timing.job.removeprefix(timing.topic or timing.job)} {timing.workload}"
                groups[timing.topic or timing.job, timing.implementation, timing.target].append(
                    (ratio, case)
                )
        rows = []
        for (topic, implementation, target), cases in groups.items():
            (worst, case), (best, _) = min(cases), max(cases)
            # A target below 1 limits how much longer fastparse may take.
            bounds = (worst, best) if target >= 1 else (1 / best, 1 / worst)
            rows.append(
                [
                    topic,
                    implementation,
                    f"{target:g}× as fast" if target >= 1 else f"at most {1 / target:g}× as long",
                    " to ".join(dict.fromkeys(map(format_number, bounds))),
                    case.strip("., "),
                    "met" if worst >= target else "**missed**",
                ]
            )
        return format_table(["job", "against", "target", "measured", "worst case", ""], rows)


def format_number(number: float | None) -> str:
    """Format to two significant digits, or to the nearest integer if that has more."""
    if not number:
        return ""
    return f"{number:,.0f}" if number >= 9.95 else f"{number:#.2g}"


def format_table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    """Format as a Markdown table."""
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join(f"| {' | '.join(cells)} |" for cells in lines)
