"""The servers of well-known mail providers, and how Google and Microsoft sign in."""

import re
from dataclasses import dataclass

from perdure.connections.kinds import ConnectionKind, OAuthSettings

_ADD_ACCOUNT = f"{__package__}.setup:after_sign_in"
_ENTRA = "https://login.microsoftonline.com/common/oauth2/v2.0"

CONNECTIONS = {
    "gmail": ConnectionKind(
        OAuthSettings(
            authorization_url="https://accounts.google.com/o/oauth2/v2/auth",
            token_url="https://oauth2.googleapis.com/token",
            revocation_url="https://oauth2.googleapis.com/revoke",
            # Google has no narrower scope for IMAP.
            scopes=("https://mail.google.com/",),
            # Without both, Google may give no refresh token.
            parameters={"access_type": "offline", "prompt": "consent"},
            hosts=("imap.gmail.com", "smtp.gmail.com", "gmail.googleapis.com"),
        ),
        client_help=(
            "At https://console.cloud.google.com/auth/clients, create a client of the type "
            '"Desktop app". Then publish the app under "Audience": while it is in "Testing", '
            "Google ends each sign-in after 7 days."
        ),
        needs_client_secret=True,
        after_sign_in=_ADD_ACCOUNT,
    ),
    "microsoft": ConnectionKind(
        OAuthSettings(
            authorization_url=f"{_ENTRA}/authorize",
            token_url=f"{_ENTRA}/token",
            device_url=f"{_ENTRA}/devicecode",
            scopes=(
                "https://outlook.office.com/IMAP.AccessAsUser.All",
                "https://outlook.office.com/SMTP.Send",
                "offline_access",
            ),
            hosts=("outlook.office365.com", "smtp.office365.com", "smtp-mail.outlook.com"),
            # Microsoft's portal takes no `http://127.0.0.1`, and ignores the port of `localhost`.
            redirect_uri="http://localhost/callback",
        ),
        client_help=(
            'At https://entra.microsoft.com, under "App registrations", register an app for any '
            'organization and personal accounts. Add the platform "Mobile and desktop '
            'applications" with http://localhost/callback, and allow public client flows.'
        ),
        after_sign_in=_ADD_ACCOUNT,
    ),
}


@dataclass(frozen=True)
class MailProvider:
    domains: str
    """A pattern for what follows the `@`."""
    imap: str
    smtp: str
    password_help: str | None
    """None if it takes no password."""
    connection: str | None = None


_APP_PASSWORD = "This provider needs an app password, from your account's security settings."

_PROVIDERS = (
    MailProvider(
        r"(gmail|googlemail)\.com",
        "imap.gmail.com",
        "smtp.gmail.com",
        "The quickest way is an app password, from https://myaccount.google.com/apppasswords.",
        "gmail",
    ),
    # Microsoft 365, whose addresses have their owners' domains, is known by its server.
    MailProvider(
        r".+\.onmicrosoft\.com",
        "outlook.office365.com",
        "smtp.office365.com:587",
        None,
        "microsoft",
    ),
    MailProvider(
        r"(outlook|hotmail|live|msn)\.com|(outlook|hotmail)\.(de|fr|es|it)|(hotmail|live)\.co\.uk",
        "outlook.office365.com",
        "smtp-mail.outlook.com:587",
        None,
        "microsoft",
    ),
    MailProvider(
        r"(icloud|me|mac)\.com", "imap.mail.me.com", "smtp.mail.me.com:587", _APP_PASSWORD
    ),
    MailProvider(
        r"(yahoo|ymail)\.com", "imap.mail.yahoo.com", "smtp.mail.yahoo.com", _APP_PASSWORD
    ),
    MailProvider(r"fastmail\.(com|fm)", "imap.fastmail.com", "smtp.fastmail.com", _APP_PASSWORD),
    MailProvider(r"gmx\.(de|net|at|ch)", "imap.gmx.net", "mail.gmx.net", ""),
    MailProvider(r"web\.de", "imap.web.de", "smtp.web.de:587", ""),
    MailProvider(r"posteo\.(de|net)", "posteo.de", "posteo.de", ""),
    MailProvider(r"(qq|foxmail)\.com", "imap.qq.com", "smtp.qq.com", _APP_PASSWORD),
    MailProvider(r"163\.com", "imap.163.com", "smtp.163.com", _APP_PASSWORD),
)


def of_address(address: str) -> MailProvider | None:
    domain = address.rpartition("@")[2].lower()
    return next((each for each in _PROVIDERS if re.fullmatch(each.domains, domain)), None)


def of_server(imap_host: str) -> MailProvider | None:
    return next((each for each in _PROVIDERS if each.imap == imap_host.lower()), None)


def of_connection(kind: str) -> MailProvider:
    return next(each for each in _PROVIDERS if each.connection == kind)
