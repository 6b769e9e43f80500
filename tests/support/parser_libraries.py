"""Real Stanza and SuPar parsers, built and trained offline, and scores in each library's layout.

A parser here is a function from sentences to their (heads, labels).
"""

import json
import random
import runpy
import sys
from importlib.util import find_spec
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch

TINY_STANZA_OPTIONS = (
    "--hidden_dim 16 --deep_biaff_hidden_dim 16 --num_layers 1 --no_char --dropout 0.1"
)
TINY_SUPAR_SIZES = {
    **dict.fromkeys(["n_embed", "n_pretrained", "n_feat_embed", "n_lstm_hidden"], 16),
    **dict.fromkeys(["n_arc_mlp", "n_sib_mlp", "n_rel_mlp"], 16),
    **dict.fromkeys(["embed_dropout", "encoder_dropout", "mlp_dropout"], 0.0),
    "n_lstm_layers": 1,
}


def write_conllu(sentences, path: Path) -> str:
    """Each word's form is its tag."""
    with path.open("w", encoding="utf-8") as file:
        for sentence in sentences:
            words = zip(sentence.tags, sentence.heads, sentence.labels, strict=True)
            for number, (tag, head, label) in enumerate(words, 1):
                print(number, *[tag] * 4, "_", head, label, "_", "_", sep="\t", file=file)
            print(file=file)
    return str(path)


def train_stanza_parser(sentences, directory: Path, steps: int, options: str = TINY_STANZA_OPTIONS):
    """Train for some steps, save, and load as a `stanza.Pipeline`."""
    import stanza
    from stanza.models.depparse.data import DataLoader
    from stanza.models.depparse.trainer import GraphTrainer
    from stanza.models.parser import parse_args
    from stanza.utils.conll import CoNLL

    torch.manual_seed(0)
    random.seed(0)  # Stanza shuffles its batches with this generator.
    args = parse_args(f"--shorthand en_toy --no_pretrain --optim adam --lr 0.005 {options}".split())
    args.update(word_cutoff=1, augment_nopunct=0.0)
    document = CoNLL.conll2doc(write_conllu(sentences, directory / "train.conllu"))
    batches = DataLoader(document, 500, args, None, evaluation=False)
    trainer = GraphTrainer(args=args, vocab=batches.vocab, device="cpu")
    for step in range(steps):
        trainer.update(batches[step % len(batches)])
    trainer.save(model_path := str(directory / "parser.pt"))
    # Stanza writes torch's legacy format, which torch 2.16 rejects with weights_only=True.
    torch.save(torch.load(model_path, weights_only=False), model_path)
    (directory / "resources.json").write_text(json.dumps({}))
    pipeline = stanza.Pipeline(
        "en",
        dir=str(directory),
        processors="depparse",
        depparse_pretagged=True,
        depparse_model_path=model_path,
        allow_unknown_language=True,
        download_method=None,
        device="cpu",
        logging_level="ERROR",
    )

    def parse(sentences):
        words = [
            [
                {"id": i, "text": t, "lemma": t, "upos": t, "xpos": t}
                for i, t in enumerate(s.tags, 1)
            ]
            for s in sentences
        ]
        return [
            ([word.head for word in sentence.words], [word.deprel for word in sentence.words])
            for sentence in pipeline(stanza.Document(words)).sentences
        ]

    return parse


class SuparParser:
    """`kind` is the name of one of SuPar's dependency parsers."""

    def __init__(self, kind, sentences, directory: Path, proj=False, sizes=TINY_SUPAR_SIZES):
        import supar

        torch.manual_seed(0)
        self.options = {"proj": proj, "tree": True, "mbr": True, "partial": False, "punct": True}
        self.parser = getattr(supar, kind).build(
            str(directory / "model"),
            train=(path := write_conllu(sentences, directory / "train.conllu")),
            **{"build": True, "encoder": "lstm", "feat": ["tag"], "embed": None},
            **{"update_steps": 1, "clip": 5.0, **self.options, **sizes},
        )
        self.model = self.parser.model
        self.loader = supar.utils.Dataset(self.parser.transform, path).build(500, 4).loader

    def train(self, epochs, learning_rate=0.01):
        """SuPar's training loop, without the saving and loading around it."""
        parser = self.parser
        parser.args.update(dict(self.options))
        parser.transform.train()
        parser.optimizer = torch.optim.Adam(self.model.parameters(), learning_rate)
        parser.scheduler = torch.optim.lr_scheduler.ExponentialLR(parser.optimizer, 1)
        for _ in range(epochs):
            parser._train(self.loader)
        return self

    def __call__(self, sentences, **options):
        torch.manual_seed(0)  # SuPar clusters the lengths into batches at random.
        words = [[(tag, tag) for tag in sentence.tags] for sentence in sentences]
        parsed = self.parser.predict(words, verbose=False, **{**self.options, **options})
        return [(list(sentence.arcs), list(sentence.rels)) for sentence in parsed.sentences]


def load_allennlp_decoder():
    """AllenNLP pins an old torch. Its decoder's file runs alone: install it with --no-deps."""
    if (spec := find_spec("allennlp")) is None:
        pytest.skip("allennlp is not installed")
    with pytest.MonkeyPatch.context() as modules:
        checks = SimpleNamespace(ConfigurationError=ValueError)
        modules.setitem(sys.modules, "allennlp.common.checks", checks)
        return runpy.run_path(Path(spec.origin).parent / "nn" / "chu_liu_edmonds.py")["decode_mst"]


def convert_to_stanza(matrix: np.ndarray) -> np.ndarray:
    """Log-probabilities with -inf on the diagonal, as Stanza's parser makes."""
    scores = torch.from_numpy(matrix).clone().fill_diagonal_(-torch.inf)
    return scores.log_softmax(-1).numpy()


def convert_to_torch_struct(padded: np.ndarray | torch.Tensor) -> torch.Tensor:
    """Convert to torch-struct's layout: [head, dependent], with root arcs on the diagonal."""
    scores = torch.as_tensor(padded)
    arcs = scores[:, 1:, 1:].transpose(1, 2).clone(memory_format=torch.contiguous_format)
    arcs.diagonal(0, 1, 2).copy_(scores[:, 1:, 0])
    return arcs
