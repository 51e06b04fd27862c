"""The one shape of an error. It is also the shape that OpenAI's clients read."""

import json
import logging
from collections.abc import Mapping
from dataclasses import asdict, dataclass

from fastapi import Response
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException
from temporalio.service import RPCError

from perdure.client.runs.idempotency import KeyReused
from perdure.core.errors import AlreadyAnswered, NotFound, PerdureError, StoredOnly, UsageError
from perdure.effects.ledger import TriedAgain

log = logging.getLogger("perdure.gateway")

_MOST_FAULTS = 5
_SEE_DOCUMENT = "See /openapi.json."
_CODES = {
    401: "unauthorized",
    403: "forbidden",
    404: "not_found",
    405: "method_not_allowed",
    413: "too_large",
    429: "rate_limited",
    500: "bug",
    502: "turn_failed",
    503: "unavailable",
}


@dataclass(frozen=True)
class ErrorDetail:
    code: str
    cause: str
    fix: str | None
    message: str
    """The cause and the fix together."""
    type: str
    """OpenAI's name for the class of error."""
    param: str | None = None
    """The field of the request that is wrong, if one is."""


@dataclass(frozen=True)
class ErrorResponse:
    error: ErrorDetail


class ApiError(HTTPException):
    def __init__(
        self,
        status: int,
        cause: str,
        fix: str | None = None,
        *,
        code: str | None = None,
        param: str | None = None,
        headers: Mapping[str, str] | None = None,
    ) -> None:
        message = f"{cause} {fix}" if fix else cause
        super().__init__(status, message, headers)
        kind = "invalid_request_error" if status < 500 else "server_error"
        self.problem = ErrorResponse(
            ErrorDetail(code or _CODES.get(status, "invalid"), cause, fix, message, kind, param)
        )

    @property
    def json(self) -> str:
        return json.dumps(asdict(self.problem))

    def response(self) -> Response:
        return Response(self.json, self.status_code, self.headers, "application/json")


def api_error_for(error: Exception) -> ApiError:
    match error:
        case ApiError():
            return error
        case HTTPException():
            cause = f"{str(error.detail).rstrip('.').capitalize()}."
            return ApiError(error.status_code, cause, _SEE_DOCUMENT, headers=error.headers)
        case RequestValidationError():
            faults = (
                f"`{'.'.join(map(str, fault['loc']))[:200]}`: {fault['msg'][:200]}."
                for fault in error.errors()[:_MOST_FAULTS]
            )
            field = ".".join(map(str, error.errors()[0]["loc"][1:]))[:200]
            return ApiError(422, " ".join(faults), _SEE_DOCUMENT, param=field or None)
        case KeyReused():
            return ApiError(422, error.cause, error.fix, code="key_reused")
        case TriedAgain():
            return ApiError(422, error.cause, error.fix, code="tried_again")
        case AlreadyAnswered():
            return ApiError(422, error.cause, error.fix, code="already_answered")
        case UsageError():
            return ApiError(404 if isinstance(error, NotFound) else 422, error.cause, error.fix)
        case StoredOnly():
            return ApiError(503, error.cause, error.fix, code="stored")
        case PerdureError():
            return unavailable(error.cause, error.fix)
        case RPCError():
            fix = "What was asked for may be stored, and then goes on once Temporal is back."
            return unavailable(f"Temporal did not take the request: {error.message}", fix)
    log.error("A request met a bug.", exc_info=error)
    return ApiError(500, "Perdure has a bug.", "The gateway's log has the details.")


def unavailable(cause: str, fix: str | None) -> ApiError:
    return ApiError(503, cause, fix, headers={"Retry-After": "5"})
