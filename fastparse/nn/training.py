"""The `train` entry point: validates its input, and starts, resumes or skips a training run."""

import warnings
from collections.abc import Callable, Mapping
from dataclasses import asdict, replace
from pathlib import Path
from typing import Literal

from fastparse.arrays.tags import LEGACY_CONJUNCTION_TAG
from fastparse.nn.checkpoint import RunIdentity, read_checkpoint_header
from fastparse.nn.inputs import (
    DeviceLike,
    VectorsLike,
    check_vector_coverage,
    load_vectors,
    resolve_device,
)
from fastparse.nn.parser import Parser
from fastparse.nn.seeding import fork_generators
from fastparse.nn.settings import PRESETS, Progress, Settings
from fastparse.nn.synthetic_language import can_reorder
from fastparse.nn.trainer import Trainer
from fastparse.nn.training_data import collect_tags, hash_sentences, read_examples
from fastparse.parsing import Sentences
from fastparse.parsing.model_format import (
    CHECKPOINT_FILENAME,
    METADATA_FILENAME,
    read_model_metadata,
)
from fastparse.storage import PathLike
from fastparse.treebank.tag_statistics import TagStatistics


def train(
    sentences: Sentences,
    dev: Sentences | None,
    folder: PathLike,
    settings: Settings = PRESETS["small"],
    progress: Callable[[Progress], object] | None = None,
    *,
    device: DeviceLike = None,
    vectors: VectorsLike = None,
    dev_vectors: VectorsLike = None,
    overwrite: bool = False,
) -> Parser:
    """Train a neural parser, or resume an interrupted run with the same settings and data.

    `checkpoint.safetensors` in `folder` is written after each epoch and each minute, and deleted at
    the end. On one CPU with the same thread count, a resumed run produces the same bytes as an
    uninterrupted one.

    | `folder` contains | by default | with `overwrite` |
    |---|---|---|
    | this run, unfinished | resumes | resumes |
    | this run's final model | returns it | trains again |
    | a run or model with other settings or data | raises `ValueError` | trains and replaces it |

    Args:
        sentences: Complete or partial trees with UPOS tags. A word without a head or a label adds
            no loss of that kind. Without any labels, the model predicts `root` and `dep`.
        dev: The development set. The epoch with the highest UAS + LAS on it is saved, measured over
            all words, decoded non-projectively and without hints. A tie selects the first epoch,
            or the last with a pretrained encoder. With None, the last epoch is saved.
        folder: The model directory. It can be loaded from the end of the first epoch.
        settings: The hyperparameters.
        progress: Called after each step.
        device: A torch device. The default is a GPU if one is available.
        vectors: A fastText `.vec` file, whose frozen vectors are an input beside the tags.
        dev_vectors: The aligned `.vec` file of a development set in another language.
        overwrite: Replace what `folder` contains, unless it is this run's checkpoint.

    Returns:
        The saved model, on `device`.

    Raises:
        ValueError: A data set has no heads or no tags, a tree has a cycle or has several roots with
            `loss="crf"`, `folder` contains another run or model, an argument is invalid, or the
            loss diverges.
        TypeError: `sentences` or `dev` is not a list of sentences.
        OSError: A file cannot be read or written.
    """
    directory, torch_device = Path(folder), resolve_device(device)
    if settings.pretrained and vectors is not None:
        raise ValueError(
            f"vectors cannot be combined with the pretrained encoder {settings.pretrained};"
            " pass only one"
        )
    if settings.pretrained and Path(settings.pretrained).is_dir():
        settings = replace(settings, pretrained=str(Path(settings.pretrained).resolve()))
    if dev is None and dev_vectors is not None:
        raise ValueError("dev_vectors (--dev-vectors) needs a development set (--dev)")
    examples = read_examples(sentences, settings, "training")
    dev_examples = [] if dev is None else read_examples(dev, settings, "development")
    train_statistics, dev_statistics = TagStatistics(examples), TagStatistics(dev_examples)
    if not settings.pretrained and vectors is None:
        train_statistics.check_placeholders()
    train_statistics.warn_about_missing_tags("training reads their tag as unknown")
    dev_statistics.check_tags(collect_tags(examples))
    if settings.pretrained:
        train_statistics.require_forms()
        dev_statistics.require_forms()
    if settings.reorder:
        reorderable_count = sum(map(can_reorder, examples))
        if 2 * reorderable_count < len(examples):
            warnings.warn(
                f"only {reorderable_count} of {len(examples)} training trees are complete and"
                " labelled; the others are not reordered",
                stacklevel=2,
            )
    vectors = load_vectors(vectors)
    dev_vectors = load_vectors(dev_vectors) or vectors
    check_vector_coverage(train_statistics, vectors)
    check_vector_coverage(dev_statistics, dev_vectors)

    datasets = {"training set": examples, "development set": dev_examples}
    recipe = {
        **asdict(settings),
        **{name: hash_sentences(dataset) for name, dataset in datasets.items()},
        "vectors": vectors and vectors.fingerprint,
        "development vectors": dev_vectors and dev_vectors.fingerprint,
    }
    # A run stored by fastparse 0.1.0 hashed the conjunction tag as its files spelled it.
    legacy_hashes = {
        name: hash_sentences(dataset, LEGACY_CONJUNCTION_TAG)
        for name, dataset in datasets.items()
        if directory.exists()
    }
    action = _select_action(directory, recipe, legacy_hashes, overwrite=overwrite)
    if action != "skip":
        checkpoint_path = directory / CHECKPOINT_FILENAME
        header = read_checkpoint_header(checkpoint_path) if action == "resume" else None
        with fork_generators(torch_device):
            trainer = Trainer(examples, settings, torch_device, vectors, recipe, directory, header)
            trainer.run_epochs(dev_examples, dev_vectors, progress)
    return Parser.load(directory, torch_device, vectors)


def _select_action(
    directory: Path, recipe: RunIdentity, legacy_hashes: Mapping[str, str], *, overwrite: bool
) -> Literal["start", "resume", "skip"]:
    """Inspect `directory`. Without `overwrite`, raise rather than replace another run's results."""
    try:
        if (checkpoint_path := directory / CHECKPOINT_FILENAME).exists():
            header = read_checkpoint_header(checkpoint_path)
            if header.state.completed_step_count > 0:
                description = f"{directory} contains an unfinished run"
                _check_same_run_identity(recipe, legacy_hashes, header.recipe, description)
                return "resume"
            if header.recipe == recipe:
                return "start"
        if overwrite or not (directory / METADATA_FILENAME).exists():
            return "start"
        record = read_model_metadata(directory)["training"]
        description = f"{directory} contains a model"
        _check_same_run_identity(recipe, legacy_hashes, record.get("recipe", {}), description)
        if not record.get("ended"):
            raise ValueError(f"{directory} contains an unfinished run without its checkpoint")
        return "skip"
    except ValueError as error:
        if overwrite:
            return "start"
        raise ValueError(f"{error}; choose another directory, or overwrite this one") from None


def _check_same_run_identity(
    recipe: RunIdentity,
    legacy_hashes: Mapping[str, str],
    stored_recipe: RunIdentity,
    description: str,
) -> None:
    """`legacy_hashes` has a second accepted value for some keys of `recipe`."""
    if changed_keys := [
        key
        for key, value in recipe.items()
        if stored_recipe.get(key) not in (value, legacy_hashes.get(key, value))
    ]:
        raise ValueError(f"{description} that differs in: {', '.join(changed_keys)}")
