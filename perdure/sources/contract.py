"""The `contract` source: another contract's last result."""

from perdure.contracts.sources import NO_RESULT, ContractSource
from perdure.sources.base import SourceContent, SourceError, SourceHistory, digest, staleness


def read(source: ContractSource, history: SourceHistory) -> SourceContent:
    result = history.last_result
    if result is None:
        cause = f"The contract {source.contract} {NO_RESULT}, or only rejected or undone ones."
        raise SourceError(f"{cause} Run it first.")
    if stale := staleness(result.at, source.max_age):
        raise SourceError(f"The result of {source.contract} {stale}.")
    return SourceContent(result.text, digest(result.text))
