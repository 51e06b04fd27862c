"""What a judge is shown: a run's work, cut to a fixed size and marked as data."""

import hashlib
import json
from collections.abc import Callable, Sequence

from perdure.providers.tokens import text_tokens
from perdure.tools.sensitive.inventory import run_masker
from perdure.verifiers.base import CallRecord, RunWork, shorten

TOKENS = 5600
"""The tokens for the work, which leaves the rest of 6,000 for the system prompt and delimiters."""

_MOST_ITEMS = 25
_NOTHING = "(none)"


def build_input(question: str, work: RunWork) -> tuple[str, str]:
    """Returns the suffix that the delimiters carry, and the text for the judge.

    This does blocking I/O.
    """
    mask = run_masker(work.tool_env).text
    files = [f"File {name}:\n{_content(text)}" for name, text in work.written.items()]
    parts: dict[str, tuple[int, Sequence[str]]] = {
        "question": (6, [question]),
        "outcome": (2, [work.outcome]),
        "report": (4, [work.report] if work.report.strip() else []),
        "files": (4, files),
        "calls": (2, [_call(call) for call in work.calls]),
        "sources": (2, [f"Source {label}:\n{text}" for label, text in work.sources.items()]),
    }
    items = [_first_and_last(texts, mask) for _, texts in parts.values()]
    needs = [sum(map(_cost, texts)) for texts in items]
    budgets = _share(TOKENS, needs, [weight for weight, _ in parts.values()])
    bodies = [_fit_all(texts, budget) for texts, budget in zip(items, budgets, strict=True)]
    # No text can hold its own hash, so no text can close its block.
    suffix = hashlib.sha256("".join(bodies).encode()).hexdigest()[:16]
    blocks = zip(parts, bodies, strict=True)
    return suffix, "\n\n".join(
        f"<{name}-{suffix}>\n{body}\n</{name}-{suffix}>" for name, body in blocks
    )


def _content(text: str | None) -> str:
    return "(removed, or not text)" if text is None else text


def _call(call: CallRecord) -> str:
    result = "Staged: it goes out if the job passes." if call.staged else f"Result: {call.result}"
    return f"Call {call.tool} {json.dumps(call.arguments, ensure_ascii=False)}\n{result}"


def _first_and_last(texts: Sequence[str], mask: Callable[[str], str]) -> list[str]:
    if len(texts) > _MOST_ITEMS:
        half = _MOST_ITEMS // 2
        texts = [*texts[:half], f"[… {len(texts) - 2 * half:,} more cut …]", *texts[-half:]]
    return [mask(text) for text in texts] or [_NOTHING]


def _cost(text: str) -> int:
    return text_tokens(text + "\n\n")


def _share(budget: int, needs: Sequence[int], weights: Sequence[int]) -> list[int]:
    """Divides the budget by weight. What one part does not need goes to the others."""
    shares = [0] * len(needs)
    weight_left = sum(weights)
    for index in sorted(range(len(needs)), key=lambda each: needs[each] / weights[each]):
        shares[index] = min(needs[index], budget * weights[index] // weight_left)
        budget -= shares[index]
        weight_left -= weights[index]
    return shares


def _fit_all(texts: Sequence[str], budget: int) -> str:
    budgets = _share(budget, [_cost(text) for text in texts], [1] * len(texts))
    return "\n\n".join(map(_fit, texts, budgets))


def _fit(text: str, budget: int) -> str:
    fitted, length = text, len(text)
    while length and (cost := _cost(fitted)) > budget:
        length = length * budget // cost
        fitted = shorten(text, length)
    return fitted
