"""How many images a provider takes in a request, and how large."""

import re
from dataclasses import dataclass

LONGEST_SIDE = 2000
"""In pixels: Claude's limit for a request of over 20 images, and within every other provider's."""
LARGEST = 5_000_000
"""Characters of base64. Claude's limit on Bedrock and Vertex, and within every other provider's."""
COMPACT = 800_000
"""The size limit of each image in a request that is otherwise too large. Twenty fit in 20 MB."""


@dataclass(frozen=True)
class RequestLimits:
    images: int = 100
    """The default is Claude's limit for a model with a window of 200,000 tokens."""
    size: int = 20_000_000
    """In bytes, text included. The default is Bedrock's and Gemini's, which a router may also use.
    """


_STATED_COUNT = re.compile(
    r"(?:number of images|too many images).{0,60}?(?:allowed of|allowed:|up to|\() ?(\d{1,4})\b"
    r"|at most (\d{1,4}) image",
    re.IGNORECASE,
)


def stated_count(error: str) -> int | None:
    """The most images that a refusal says a model takes. It differs among a provider's models."""
    found = _STATED_COUNT.search(error)
    return int(found[1] or found[2]) if found else None
