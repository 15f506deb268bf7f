"""Language models over words, for the `lm` input of a word decoder."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated

from annotated_types import Interval

from avflow import AvflowError, Labels, LanguageModel, Many, Validate, node

from ..common.language_models import ANY_WORD, read_grammar
from ..common.lexicon import LexiconPath, list_added_words, read_lexicon
from ..common.ngrams import IGNORED_WORDS, build_ngram_model, estimate_kneser_ney


def _read_language_model(path: Path) -> LanguageModel:
    grammar = read_grammar(path)
    if isinstance(grammar, LanguageModel):
        return grammar
    if any(ANY_WORD in slot.words for slot in grammar):
        raise AvflowError(
            f"{path}: the word '{ANY_WORD}' needs the training transcripts; "
            "list the words, or give this file as 'grammar'"
        )
    return LanguageModel.from_slots(grammar)


def _attach_lexicon(model: LanguageModel, path: Path | None) -> LanguageModel:
    lexicon = read_lexicon(path)
    return replace(model, lexicon={word: lexicon[word] for word in model.words if word in lexicon})


@node(stage="lm")
def read(
    *,
    path: Annotated[Path | None, Validate(_read_language_model)] = None,
    lexicon: LexiconPath = None,
) -> LanguageModel | None:
    """Read an ARPA n-gram, a JSGF grammar or a slot grammar.

    Args:
        path: The file. Without one the result is None, and a decoder uses its models' grammar.
        lexicon: Pronunciations in CMUdict's format, for words that phone HMMs were not given.
    """
    if path is None:
        return None
    return _attach_lexicon(_read_language_model(path), lexicon)


@node(stage="lm")
@dataclass(frozen=True)
class ngram:
    """Give a word n-gram with interpolated Kneser-Ney smoothing."""

    model: LanguageModel

    @classmethod
    def fit(
        cls,
        labels: Many[Labels],
        *,
        order: Annotated[int, Interval(ge=1, le=6)] = 2,
        discount: Annotated[float, Interval(gt=0, le=1)] = 0.75,
        lexicon: LexiconPath = None,
    ) -> ngram:
        """Count the n-grams of the transcripts.

        Args:
            labels: Each utterance's words, as one sentence.
            order: The length of the longest n-grams.
            discount: The count that each n-gram passes to the next lower order.
            lexicon: Pronunciations in CMUdict's format. If there are at most 5,000 words, they join
                the vocabulary.
        """
        sentences = [
            [word for word in transcript.spoken if word not in IGNORED_WORDS]
            for transcript in labels
        ]
        if not any(sentences):
            raise AvflowError("input 'labels' must contain a word, got only silence")
        tables = estimate_kneser_ney(sentences, list_added_words(lexicon), order, discount)
        return cls(_attach_lexicon(build_ngram_model(tables), lexicon))

    def __call__(self) -> LanguageModel:
        return self.model
