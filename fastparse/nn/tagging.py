"""Predicts missing tags, with a network that has a pretrained encoder."""

from dataclasses import replace

from fastparse.nn.batching import CPU_BATCH_CELL_COUNT, BatchIndices, build_batches
from fastparse.nn.network import Network
from fastparse.nn.threads import map_batches
from fastparse.treebank import Sentence


def fill_missing_tags(network: Network, sentences: list[Sentence]) -> list[Sentence]:
    """Return the sentences with a predicted tag for each `_`. This fills the encoder's cache."""
    encoder, tagged_sentences = network.eval().encoder, sentences.copy()
    tag_names = list(encoder.tag_indices)
    untagged_indices = [index for index, sentence in enumerate(sentences) if "_" in sentence.tags]
    untagged_sentences = [sentences[index] for index in untagged_indices]
    assert encoder.pretrained
    encoder.pretrained.fill_cache(untagged_sentences, network.device)

    def tag_batch(indices: BatchIndices) -> None:
        batch = [untagged_sentences[index] for index in indices]
        predictions = network.score_tags(batch).argmax(-1)[:, 1:].tolist()
        for index, sentence, tag_indices in zip(indices, batch, predictions, strict=True):
            tags = [
                tag_names[tag_index] if tag == "_" else tag
                for tag, tag_index in zip(sentence.tags, tag_indices, strict=False)
            ]
            tagged_sentences[untagged_indices[index]] = replace(sentence, tags=tags)

    batches = build_batches(list(map(len, untagged_sentences)), CPU_BATCH_CELL_COUNT)
    map_batches(tag_batch, batches, network.device)
    return tagged_sentences
