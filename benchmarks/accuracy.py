"""The paper's experiment with oracle ratios, on FASTPARSE_DATA: `python -m benchmarks.accuracy`."""

import warnings
from typing import Any

import numpy as np

import fastparse
from tests.support.workloads import LANGUAGES, load_language

SOLVERS: dict[str, dict[str, Any]] = {
    "LR": {},
    "LR, paper's schedule": {"schedule": "paper"},
    "PR": {"method": "pr"},
    "PR, paper's schedule": {"method": "pr", "schedule": "paper"},
    "PR, tree marginals": {"method": "pr", "tree_marginals": True},
    "PR, minimum risk": {"method": "pr", "mbr": True},
}


def main() -> None:
    warnings.simplefilter("ignore", fastparse.ConstraintWarning)
    languages = [load_language(code) for code in LANGUAGES]
    print(
        "| solver | trees | mean UAS | converged | mean passes | largest gap |\n" + "|---" * 6 + "|"
    )
    for projective, trees in ((False, "any"), (True, "projective")):
        unconstrained_uas = [
            data.compute_uas(fastparse.decode(data.corpus, projective=projective))
            for data in languages
        ]
        print(f"| none | {trees} | {np.mean(unconstrained_uas):.1f} | | 1 | |")
        for name, options in SOLVERS.items():
            results = [
                fastparse.constrained_decode(
                    data.corpus, data.build_constraints(), projective=projective, **options
                )
                for data in languages
            ]
            uas = np.mean(
                [data.compute_uas(r.heads) for data, r in zip(languages, results, strict=True)]
            )
            gaps = [result.gap for result in results if result.gap is not None]
            gap = f"{max(gaps):.3f}" if gaps else ""
            print(
                f"| {name} | {trees} | {uas:.1f} | {sum(r.converged for r in results)}"
                f" | {np.mean([r.passes for r in results]):.1f} | {gap} |"
            )


if __name__ == "__main__":
    main()
