"""What a message quotes, as the model gets it."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

from perdure.channels.chat.base import Quote
from perdure.core.data_markers import as_data
from perdure.core.labels import one_line
from perdure.policy.provenance.messages import EARLIER

MOST_QUOTES = 5
LONGEST_QUOTE = 10_000


def bounded(quotes: Sequence[Quote], clean: Callable[[str], str]) -> Iterator[Quote]:
    for quote in [each for each in quotes if each.text.strip()][:MOST_QUOTES]:
        text = clean(quote.text[: 2 * LONGEST_QUOTE]).strip()
        cut = "\n[The rest of it is too long to quote.]" * (len(text) > LONGEST_QUOTE)
        author = one_line(clean(quote.author[:1000]))
        yield replace(quote, author=author, text=text[:LONGEST_QUOTE] + cut)


def for_model(quotes: Sequence[Quote], *, answers_this_conversation: bool) -> Iterator[str]:
    """The author's name stands inside the tags, since its holder chose it."""
    for index, quote in enumerate(quotes):
        if answers_this_conversation and not index and quote.is_from_bot:
            yield as_data(EARLIER, f"From you:\n{quote.text}")
        else:
            label = EARLIER if quote.is_from_sender else "quoted message"
            yield as_data(label, f"From {quote.author or 'somebody'}:\n{quote.text}")
