"""Why a connection gives no token."""

from perdure.core.clock import now
from perdure.core.errors import PerdureError, UsageError


class SignInNeeded(PerdureError):
    """Only a person can renew the connection. Nothing has taken effect, so the run can wait."""

    def __init__(self, name: str, reason: str) -> None:
        """`reason` is a clause, such as "the server has revoked it"."""
        self.name, self.reason, self.at = name, reason.rstrip("."), now()
        cause = f"The connection `{name}` needs a sign-in: {self.reason}."
        super().__init__(cause, f"Run `perdure connect {name}`.")


class TokenUnavailable(PerdureError):
    """The sign-in server failed or could not be reached. The sign-in may well be intact."""


class TokenWithheld(PerdureError):
    """It has not lapsed, but this home lacks its key, or the token may not go to that host."""


class NoDeviceFlow(UsageError):
    """The server offers this client no code to sign in with. A link may still work."""
