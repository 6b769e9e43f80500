"""Tag and form counts of a text, and the checks that a parser can use that text."""

import warnings
from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from itertools import chain, groupby

from fastparse.arrays.tags import UNIVERSAL_TAGS
from fastparse.treebank.sentence import Sentence

MAX_LISTED_TAGS = 5  # In a message.
MAX_COUNTED_FORMS = 100_000
# A tag other than X is a placeholder if it exceeds this fraction of at least MIN_WORD_COUNT words.
PLACEHOLDER_FRACTION = 0.95
MIN_WORD_COUNT = 20


class TagStatistics:
    """Counts of tags and forms, accumulated over chunks of a text."""

    def __init__(self, sentences: Sequence[Sentence] = ()) -> None:
        self.tag_counts: Counter[str] = Counter()
        self.form_counts: Counter[str] = Counter()  # Stops growing after MAX_COUNTED_FORMS.
        self._tag_counts_by_file: defaultdict[str, Counter[str]] = defaultdict(Counter)
        self._first_locations: dict[str, str] = {}  # By tag, in order of first occurrence.
        self.add_sentences(sentences)

    def add_sentences(self, sentences: Sequence[Sentence]) -> None:
        for file, group in groupby(sentences, _get_file_name):
            counts = Counter(chain.from_iterable(sentence.tags for sentence in group))
            self.tag_counts.update(counts)
            self._tag_counts_by_file[file].update(counts)
        if len(self.form_counts) < MAX_COUNTED_FORMS:
            self.form_counts.update(chain.from_iterable(sentence.forms for sentence in sentences))
        for sentence in sentences:
            if len(self._first_locations) == len(self.tag_counts):
                break
            if not self._first_locations.keys() >= set(sentence.tags):
                for index, tag in enumerate(sentence.tags):
                    self._first_locations.setdefault(tag, sentence.locate_word(index))

    def check_tags(self, model_tags: Collection[str]) -> None:
        """Reject text that is untagged or in another tag set, and warn about other unknown tags.

        Args:
            model_tags: The model's tags, including `_` if it predicts missing ones.
        """
        expected = (
            UNIVERSAL_TAGS | {*model_tags} if is_universal_tag_set(model_tags) else model_tags
        )
        unknown = {
            tag: count for tag, count in self.tag_counts.most_common() if tag not in expected
        }
        if unknown:
            location = self._first_locations[next(filter(unknown.get, self._first_locations))]
            unknown_count, word_count = sum(unknown.values()), self.tag_counts.total()
            if unknown.keys() == {"_"}:
                message = _describe_missing_tags(location, unknown_count, word_count)
            else:
                message = (
                    f"{location}: {unknown_count} of {word_count} words have no tag that the model"
                    f" knows ({format_tags(unknown)})"
                )
            if 2 * unknown_count > word_count:
                hint = "run a tagger first, since " if "_" in unknown else ""
                examples = ", ".join(list(model_tags)[:MAX_LISTED_TAGS])
                raise ValueError(f"{message}; {hint}the model needs tags such as {examples}")
            if "_" in unknown:
                self._require_tags_in_each_file()
            warnings.warn(f"{message}; they are parsed from their context", stacklevel=2)
        if len({*model_tags} - {"_", "PUNCT"}) > 1:  # Otherwise it was trained on a placeholder.
            self.check_placeholders(can_tag="_" in model_tags)

    def check_placeholders(self, *, can_tag: bool = False) -> None:
        """Issue one warning if the tags of some files carry no information."""
        messages = [
            f"{file}: {message}"
            for file, counts in self._tag_counts_by_file.items()
            if (message := describe_placeholder(counts, can_tag=can_tag))
        ]
        if messages:
            suffix = f" (likewise in {len(messages) - 1} more files)" if messages[1:] else ""
            warnings.warn(messages[0] + suffix, stacklevel=3)

    def require_most_tags(self) -> None:
        """Raise ValueError if most words have no tag."""
        if missing_count := self.tag_counts["_"]:
            check_missing_tags(self._first_locations["_"], missing_count, self.tag_counts.total())

    def warn_about_missing_tags(self, handling_message: str) -> None:
        """Warn if some words have no tag. `handling_message` says how they are handled."""
        if missing_count := self.tag_counts["_"]:
            location, word_count = self._first_locations["_"], self.tag_counts.total()
            message = _describe_missing_tags(location, missing_count, word_count)
            warnings.warn(f"{message}; {handling_message}", stacklevel=3)

    def require_forms(self) -> None:
        """Raise ValueError if no word has a form."""
        if self.form_counts.keys() == {"_"}:
            raise ValueError(
                "the model reads word forms, so the sentences need forms as well as tags,"
                " but every form is '_'"
            )

    def _require_tags_in_each_file(self) -> None:
        for file, counts in self._tag_counts_by_file.items():
            if counts.total() >= MIN_WORD_COUNT:
                check_missing_tags(file, counts["_"], counts.total())


def check_missing_tags(
    location: str,
    missing_count: int,
    word_count: int,
    handling_message: str | None = None,
    *,
    stacklevel: int = 2,
) -> None:
    """Raise ValueError if most words have no UPOS tag, and optionally warn if some have none.

    Args:
        location: The prefix of the message, such as the location of the first untagged word.
        missing_count: The number of words without a tag.
        word_count: The number of all words.
        consequence: How untagged words are handled. None disables the warning.
        stacklevel: The value that the caller would pass to `warnings.warn`.
    """
    message = _describe_missing_tags(location, missing_count, word_count)
    if 2 * missing_count > word_count:
        raise ValueError(f"{message}; run a tagger first")
    if missing_count and handling_message:
        warnings.warn(f"{message}; {handling_message}", stacklevel=stacklevel + 1)


def describe_placeholder(tag_counts: Counter[str], *, can_tag: bool = False) -> str | None:
    """Return a message if most words are tagged X, or nearly all have the same tag."""
    counts = Counter({tag: count for tag, count in tag_counts.items() if tag != "PUNCT"})
    if not counts and tag_counts.total() >= MIN_WORD_COUNT:
        counts = tag_counts
    word_count = counts.total()
    if word_count < 2:
        return None
    [(tag, count)] = counts.most_common(1)
    if tag == "X":
        is_placeholder = 2 * count > word_count
    else:
        is_placeholder = count > PLACEHOLDER_FRACTION * word_count and word_count >= MIN_WORD_COUNT
    if not is_placeholder or tag == "_":  # `check_missing_tags` reports missing tags.
        return None
    hint = "write _ for the model to predict a tag" if can_tag else "run a tagger first"
    return (
        f"{count} of {tag_counts.total()} words have the UPOS tag {tag}, which gives the parser"
        f" too little information for useful trees; {hint}"
    )


def is_universal_tag_set(tags: Collection[str]) -> bool:
    """Return whether most tags are UD's. Other tag sets may overlap with it, as Penn's SYM does."""
    return 2 * len(UNIVERSAL_TAGS & {*tags}) > len(tags)


def format_tags(tags: Collection[str]) -> str:
    return ", ".join(list(tags)[:MAX_LISTED_TAGS]) + ", ..." * (len(tags) > MAX_LISTED_TAGS)


def _describe_missing_tags(location: str, missing_count: int, word_count: int) -> str:
    return f"{location}: {missing_count} of {word_count} words have no UPOS tag"


def _get_file_name(sentence: Sentence) -> str:
    return sentence.origin.file if sentence.origin else "the text"
