"""The training loop, which can be killed at any point and resumed to the same weights.

Every random draw is seeded by `Settings.seed` and the epoch or step, so checkpoints need no
generator state.
"""

import math
import time
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
import torch

from fastparse.nn.checkpoint import (
    CheckpointHeader,
    RunIdentity,
    TrainingState,
    restore_checkpoint,
    save_checkpoint,
)
from fastparse.nn.encoder import OrderFreeEncoder
from fastparse.nn.hints import HINT_PAIRS, Hints
from fastparse.nn.losses import compute_batch_loss
from fastparse.nn.network import Network
from fastparse.nn.parser import Parser
from fastparse.nn.pretrained import PretrainedEncoder
from fastparse.nn.seeding import seed_generators
from fastparse.nn.serialization import load_model, save_model
from fastparse.nn.settings import Progress, Settings
from fastparse.nn.training_data import build_epoch_batches, collect_labels, collect_tags
from fastparse.nn.vectors import WordVectors
from fastparse.parsing.model_format import CHECKPOINT_FILENAME
from fastparse.storage import TEMPORARY_FILENAME_PATTERN
from fastparse.treebank import Sentence, evaluate

CHECKPOINT_INTERVAL_SECONDS = 60
WARMUP_FRACTION = 0.05  # Of all steps.
MAX_GRADIENT_NORM = 1.0


class Trainer:
    """One training run. `header` is that of the checkpoint to resume, or None to start a run."""

    def __init__(
        self,
        examples: Sequence[Sentence],
        settings: Settings,
        device: torch.device,
        vectors: WordVectors | None,
        recipe: RunIdentity,
        directory: Path,
        header: CheckpointHeader | None,
    ) -> None:
        self.examples, self.settings, self.device = examples, settings, device
        self.vectors, self.recipe, self.resumed_header = vectors, recipe, header
        self.directory, self.checkpoint_path = directory, directory / CHECKPOINT_FILENAME
        self.state = TrainingState()
        self.steps_per_epoch = len(build_epoch_batches(examples, settings, 0))
        self.step_count = settings.epochs * self.steps_per_epoch
        self.mean_batch_word_count = sum(map(len, examples)) / self.steps_per_epoch
        self._seed_step()
        self.network = self._build_network().to(device)
        self.parameters = list(self.network.parameters())
        matrices = [parameter for parameter in self.parameters if parameter.ndim > 1]
        biases_and_gains = [parameter for parameter in self.parameters if parameter.ndim == 1]
        parameter_groups: list[dict[str, object]] = [
            {"params": matrices},
            {"params": biases_and_gains, "weight_decay": 0.0},
        ]
        self.optimizer = torch.optim.AdamW(
            parameter_groups,
            betas=(0.9, 0.98),
            weight_decay=settings.weight_decay,
            fused=True,
        )
        self.autocast_dtype = _select_autocast_dtype(settings.precision, device)
        self.scaler = torch.GradScaler(device.type, enabled=self.autocast_dtype == torch.float16)

    def run_epochs(
        self,
        dev_examples: list[Sentence],
        dev_vectors: WordVectors | None,
        progress: Callable[[Progress], object] | None,
    ) -> None:
        """Run the remaining steps, mark the saved model as final, and delete the checkpoint."""
        dev_parser = Parser(self.network, dev_vectors)
        self._open_checkpoint()
        state, epoch_count = self.state, self.settings.epochs
        last_save_time = time.monotonic()
        for epoch in range(state.completed_step_count // self.steps_per_epoch + 1, epoch_count + 1):
            batches = build_epoch_batches(self.examples, self.settings, epoch)
            for batch, hints in batches[state.completed_step_count % self.steps_per_epoch :]:
                self._run_step(batch, hints)
                step = state.completed_step_count
                mean_loss = state.epoch_loss / max(state.epoch_word_count, 1)
                report = Progress(step, self.step_count, epoch, epoch_count, mean_loss)
                if step % self.steps_per_epoch == 0:
                    report = self._finish_epoch(report, dev_parser, dev_examples)
                elapsed_seconds = time.monotonic() - last_save_time
                if report.epoch_ended or elapsed_seconds >= CHECKPOINT_INTERVAL_SECONDS:
                    self._save_checkpoint()
                    last_save_time = time.monotonic()
                if progress:
                    progress(report)
        best_network, record = load_model(self.directory)
        save_model(self.directory, best_network, record | {"ended": True})
        self.checkpoint_path.unlink()

    def _build_network(self) -> Network:
        settings, header, pretrained = self.settings, self.resumed_header, None
        if settings.pretrained:
            pretrained = PretrainedEncoder(
                settings.pretrained,
                settings.pretrained_layers,
                header.encoder_fingerprint if header else None,
                header.encoder_revision if header else None,
            )
        vector_size = source.size if (source := pretrained or self.vectors) else 0
        hint_pairs = HINT_PAIRS if settings.reorder else ()
        tags = collect_tags(self.examples)
        encoder = OrderFreeEncoder(settings, tags, vector_size, hint_pairs, pretrained)
        labels = collect_labels(self.examples, keep_subtypes=settings.subtypes)
        return Network(encoder, settings, labels)

    def _open_checkpoint(self) -> None:
        """Restore the checkpoint of a resumed run, or write the first one of a new run."""
        self.directory.mkdir(parents=True, exist_ok=True)
        for temporary_path in self.directory.glob(".*"):
            if TEMPORARY_FILENAME_PATTERN.fullmatch(temporary_path.name):
                temporary_path.unlink()  # From a process that was killed.
        if (header := self.resumed_header) is None:
            self._save_checkpoint()
            return
        restore_checkpoint(self.checkpoint_path, self.network, self.optimizer)
        self.state = header.state
        if header.scaler_state:
            self.scaler.load_state_dict(header.scaler_state)

    def _run_step(self, batch: Sequence[Sentence], hints: Hints | None) -> None:
        state, dtype = self.state, self.autocast_dtype
        state.completed_step_count += 1
        self._seed_step()
        self.network.train()
        for group in self.optimizer.param_groups:
            group["lr"] = self._compute_learning_rate()
        with torch.autocast(self.device.type, dtype, enabled=dtype is not None):
            use_crf = self.settings.loss == "crf"
            loss = compute_batch_loss(self.network, batch, self.vectors, hints, use_crf=use_crf)
        if math.isfinite(loss_value := loss.item()):
            state.epoch_loss += loss_value
            state.epoch_word_count += sum(len(tree) - tree.heads.count(-1) for tree in batch)
        elif not self.scaler.is_enabled():
            raise ValueError(
                f"training diverged at step {state.completed_step_count} with a loss of"
                f" {loss_value}; use a learning_rate below {self.settings.learning_rate}"
            )
        self.optimizer.zero_grad()
        # Dividing by the mean word count, not by this batch's, weights all words equally.
        torch.autograd.backward(self.scaler.scale(loss / self.mean_batch_word_count))
        self.scaler.unscale_(self.optimizer)
        torch.nn.utils.clip_grad_norm_(self.parameters, MAX_GRADIENT_NORM, foreach=True)
        self.scaler.step(self.optimizer)
        self.scaler.update()

    def _finish_epoch(
        self, report: Progress, dev_parser: Parser, dev_examples: list[Sentence]
    ) -> Progress:
        """Evaluate the model, save it if it is the best so far, and return the updated report."""
        report, best_score = (
            report._replace(epoch_ended=True, saved=True),
            self.state.best_dev_score,
        )
        if dev_examples:
            predicted = dev_parser.parse_prepared(dev_examples).sentences
            accuracy = evaluate(dev_examples, predicted, single_root=False)
            score = accuracy.uas + (accuracy.las or 0)
            # The score ignores the tagger, which keeps improving after the trees have converged.
            is_best = score >= best_score if self.settings.pretrained else score > best_score
            report = report._replace(uas=accuracy.uas, las=accuracy.las, saved=is_best)
            self.state.best_dev_score = max(best_score, score)
        if report.saved:
            record = {"epoch": report.epoch, "uas": report.uas, "las": report.las}
            save_model(self.directory, self.network, record | {"recipe": self.recipe})
        self.state.epoch_loss, self.state.epoch_word_count = 0.0, 0
        return report

    def _compute_learning_rate(self) -> float:
        if self.settings.schedule == "constant":
            return self.settings.learning_rate
        fraction = self.state.completed_step_count / (self.step_count + 1)
        factor = min(fraction / WARMUP_FRACTION, (1 - fraction) / (1 - WARMUP_FRACTION))
        return self.settings.learning_rate * factor

    def _seed_step(self) -> None:
        sequence = np.random.SeedSequence([self.settings.seed, self.state.completed_step_count])
        seed_generators(int(sequence.generate_state(1)[0]), self.device)

    def _save_checkpoint(self) -> None:
        header = CheckpointHeader(self.recipe, self.state, self.scaler.state_dict())
        if pretrained := self.network.encoder.pretrained:
            header = header._replace(
                encoder_fingerprint=pretrained.fingerprint, encoder_revision=pretrained.revision
            )
        save_checkpoint(self.checkpoint_path, self.network, self.optimizer, header)


def _select_autocast_dtype(precision: str, device: torch.device) -> torch.dtype | None:
    """Return the 16-bit dtype for mixed precision, or None for float32."""
    if precision == "auto" and device.type == "cuda":
        return torch.bfloat16 if torch.cuda.get_device_capability(device) >= (8,) else torch.float16
    return {"bfloat16": torch.bfloat16, "float16": torch.float16}.get(precision)
