"""Reproduce Meng, Peng and Chang (2019): Tables 1 to 3 and the side results, beside the paper's."""

import argparse
import sys
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from experiments import paper_tables, published
from experiments.transfer import C1_MARGIN, TransferExperiment
from experiments.treebanks import Treebanks, add_treebanks_option
from fastparse import nn
from fastparse.treebank import read_conllu

# A second source may have only a few hundred sentences, and small batches give it enough steps.
SECOND_SOURCE_SETTINGS = replace(nn.PRESETS["small"], epochs=30, batch_cells=12_000)


def generate_sections(arguments: argparse.Namespace) -> Iterator[str]:
    treebanks, source = Treebanks(arguments.treebanks), arguments.second_source
    for language in published.TABLE_1:  # Fail before any training.
        treebanks.find_split(language, "test")
    source_path = treebanks.find_split(source, "train", "dev")

    if arguments.model:
        parser = nn.Parser.load(arguments.model)
    else:
        files = treebanks.find_split("en", "train"), treebanks.find_split("en", "dev")
        parser = _train_parser(*files, arguments.cache / "en", nn.PRESETS[arguments.preset])
    transfers = {
        code: TransferExperiment(treebanks, code, parser.score) for code in published.TABLE_1
    }
    english, targets = transfers["en"], [transfers[code] for code in published.TARGETS]
    yield "# Constrained inference, with the paper's figures in brackets"
    yield _describe_differences(treebanks, parser, source_path, arguments.second_epochs)
    yield paper_tables.format_table_1(english, targets)
    yield paper_tables.format_table_2(targets)
    yield paper_tables.format_table_3(english, transfers["hi"])
    yield paper_tables.format_additional_results(english, targets)
    yield paper_tables.format_solvers(targets)

    settings = replace(SECOND_SOURCE_SETTINGS, epochs=arguments.second_epochs)
    parser = _train_parser(source_path, None, arguments.cache / f"second-{source}", settings)
    other_codes = [code for code in published.TABLE_1 if treebanks.find_sample(code) != source_path]
    yield paper_tables.format_second_source(
        source, [TransferExperiment(treebanks, code, parser.score) for code in other_codes]
    )


def _train_parser(
    train_path: Path, dev: Path | None, directory: Path, settings: nn.Settings
) -> nn.Parser:
    """Load the model if `directory` has this run's, and resume the run if it was interrupted."""

    def print_progress(progress: nn.Progress) -> None:
        if progress.epoch_ended:
            print(f"{directory}: epoch {progress.epoch} of {progress.epochs}", file=sys.stderr)

    return nn.train(
        read_conllu(train_path), dev and read_conllu(dev), directory, settings, print_progress
    )


def _describe_differences(
    treebanks: Treebanks, parser: nn.Parser, source_path: Path, epochs: int
) -> str:
    parameter_count = sum(weights.numel() for weights in parser.network.parameters())

    def list_languages_with(split: str) -> str:
        codes = [c for c in published.TABLE_1 if split in treebanks.find_sample(c).name]
        return " ".join(codes) or "none"

    return f"""\
## Differences from the paper

- The scorer has {parameter_count:,} parameters and reads tags only. The paper's has the sizes
  of the `paper` preset, and also reads aligned fastText vectors.
- The tags are the UPOS column of the test files. The paper's are predicted.
- The paper tests on UD 2.2, with HDTB for Hindi and PADT for Arabic. The figures of a language
  with another treebank, such as PUD, are not comparable.
- The paper counts oracle ratios on training sets. Here they come from
  training sets for: {list_languages_with("train.conllu")}
  development sets for: {list_languages_with("dev.conllu")}
  TEST sets for: {list_languages_with("test.conllu")}
- C1 is a ridge regression on whole treebanks of the other languages. The paper fits a plain one on
  100 sentences of each, and does not give its margin. Here it is {C1_MARGIN}, like C2's.
- The second source is trained for {epochs} epochs on {Path(*source_path.parts[-2:])}."""


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="python -m experiments.paper", description=__doc__)
    parser.add_argument(
        "--cache", type=Path, metavar="DIRECTORY", required=True, help="stores the trained models"
    )
    add_treebanks_option(parser)
    english = parser.add_mutually_exclusive_group()
    english.add_argument(
        "--model",
        type=Path,
        metavar="DIRECTORY",
        help="a tags-only English model (default: train one)",
    )
    english.add_argument(
        "--preset", choices=nn.PRESETS, default="small", help="of that training (default: small)"
    )
    parser.add_argument("--second-source", default="he", metavar="LANGUAGE", help="default: he")
    parser.add_argument(
        "--second-epochs",
        type=int,
        default=SECOND_SOURCE_SETTINGS.epochs,
        metavar="N",
        help="default: %(default)s",
    )
    try:
        for section in generate_sections(parser.parse_args(argv)):
            print(section, end="\n\n", flush=True)
    except (ValueError, OSError) as error:
        parser.exit(1, f"error: {error}\n")


if __name__ == "__main__":
    main()
