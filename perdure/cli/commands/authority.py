"""`approvals list`, `approve`, `deny`, `answer` and `grants list/add/revoke`."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from perdure.cli.caller import duration, with_client
from perdure.cli.render.output import JsonFlag, out, plain, print_json, print_table, warn
from perdure.core.errors import UsageError
from perdure.core.ids import short
from perdure.core.states import ApprovalScope

if TYPE_CHECKING:
    from datetime import timedelta

    from perdure.client import Client
    from perdure.client.runs.views import GrantView

approvals = typer.Typer(help="Calls that wait for a person.", no_args_is_help=True)
grants = typer.Typer(help="Which tools contracts may use at all.", no_args_is_help=True)

ApprovalArgument = Annotated[str, typer.Argument(metavar="ID", help="An approval, or its start.")]
ToolArgument = Annotated[str, typer.Argument(help="A tool, an action or a toolset.")]
ContractOption = Annotated[
    str | None, typer.Option(metavar="NAME", help="For this contract only, and not for all.")
]


@approvals.command("list")
def list_approvals(
    context: typer.Context,
    answered: Annotated[
        bool, typer.Option("--answered", help="List the latest 100 answers instead.")
    ] = False,
    as_json: JsonFlag = False,
) -> None:
    """Show each call that waits for approval, with all that it would do."""
    from perdure.cli.render import run_log

    if answered:
        _list_answers(context, as_json)
        return
    pending = with_client(context, lambda client: client.approvals.pending())
    if as_json:
        print_json(pending)
    elif pending:
        run_log.show(run_log.how_to_answer(pending, []))
    else:
        out.print("Nothing waits for approval.")


def _list_answers(context: typer.Context, as_json: bool) -> None:
    from perdure.core.labels import call_label

    found = with_client(context, lambda client: client.approvals.answered(limit=100))
    if as_json:
        print_json(found)
        return
    rows = [
        (
            short(each.run),
            each.contract,
            call_label(each.tool, each.arguments),
            f"{each.outcome} by {each.answered_by}",
            each.answer or "",
        )
        for each in found
    ]
    print_table(("RUN", "CONTRACT", "CALL", "ANSWER", ""), rows, empty="Nothing was answered yet.")


def approve(
    context: typer.Context,
    approval: ApprovalArgument,
    for_session: Annotated[
        bool, typer.Option("--for-session", help="And calls like it, in this conversation.")
    ] = False,
    always: Annotated[
        bool, typer.Option("--always", help="And calls like it, until the tool is revoked.")
    ] = False,
    as_json: JsonFlag = False,
) -> None:
    """Allow a call."""
    scope = (
        ApprovalScope.ALWAYS
        if always
        else ApprovalScope.SESSION
        if for_session
        else ApprovalScope.ONCE
    )
    _answer(context, approval, as_json, "Approved", scope=scope)


def answer(
    context: typer.Context,
    question: Annotated[str, typer.Argument(metavar="ID", help="From `approvals list`.")],
    text: Annotated[
        str, typer.Argument(help="Your answer, or a number that a choice is listed under.")
    ],
    as_json: JsonFlag = False,
) -> None:
    """Answer a question that an agent asked."""
    if not text.strip():
        raise UsageError("The answer is empty.", f"To give none: perdure deny {question}")
    _answer(context, question, as_json, "Answered", why=text)


def deny(
    context: typer.Context,
    approval: ApprovalArgument,
    why: Annotated[
        str | None,
        typer.Option("--why", metavar="TEXT", help="The model is told, if there is one."),
    ] = None,
    as_json: JsonFlag = False,
) -> None:
    """Refuse one call. If it is a fixed step or a staged call, its run fails."""
    _answer(context, approval, as_json, "Denied", why=why)


@grants.command("list")
def list_grants(
    context: typer.Context, contract: ContractOption = None, as_json: JsonFlag = False
) -> None:
    """List the grants and revocations in force."""
    _print_grants(with_client(context, lambda client: client.grants.in_force(contract)), as_json)


@grants.command()
def add(
    context: typer.Context,
    tool: ToolArgument,
    contract: ContractOption = None,
    lifetime: Annotated[
        str | None, typer.Option("--for", metavar="DURATION", help="Let it expire, as in 8h.")
    ] = None,
    as_json: JsonFlag = False,
) -> None:
    """Grant a tool, which lifts a revocation. A contract's `authority` still applies."""
    span = None if lifetime is None else duration("--for", lifetime)
    _record(context, tool, contract, as_json, lifetime=span)


@grants.command()
def revoke(
    context: typer.Context,
    tool: ToolArgument,
    contract: ContractOption = None,
    as_json: JsonFlag = False,
) -> None:
    """Revoke a tool from its next call on, in open runs too, until `grants add`."""
    _record(context, tool, contract, as_json, revoked=True)


def _answer(
    context: typer.Context,
    prefix: str,
    as_json: bool,
    verb: Literal["Approved", "Answered", "Denied"],
    *,
    why: str | None = None,
    scope: ApprovalScope = ApprovalScope.ONCE,
) -> None:
    if verb == "Approved":
        given = with_client(context, lambda client: client.approvals.approve(prefix, scope=scope))
    else:
        approved = verb == "Answered"
        given = with_client(
            context, lambda c: c.approvals.answer(prefix, approved=approved, why=why)
        )
    if as_json:
        print_json(given)
        return
    reach = {
        ApprovalScope.SESSION: "in this session",
        ApprovalScope.ALWAYS: f"in {given.contract} from now on",
    }
    also = f", and {given.covered_calls} {reach[scope]}" if scope in reach else ""
    follow = f"To follow the run: perdure runs watch {short(given.run)}"
    out.print(plain(" ".join([f"{verb} {given.tool}{also}.", *given.remarks, follow])))


def _record(
    context: typer.Context,
    tool: str,
    contract: str | None,
    as_json: bool,
    *,
    revoked: bool = False,
    lifetime: "timedelta | None" = None,
) -> None:
    async def work(client: "Client") -> list["GrantView"]:
        doubts = await client.grants.unknown_name_warnings(tool, contract)
        recorded = await client.grants.record(tool, contract, revoked=revoked, lifetime=lifetime)
        for doubt in doubts:
            warn(doubt)
        return recorded

    _print_grants(with_client(context, work), as_json)


def _state(grant: "GrantView") -> str:
    if grant.covers is None:
        return grant.state
    calls = "every call" if grant.covers == "*" else f"`{grant.covers}`"
    return f"{calls} is approved" + (f" in session {short(grant.session)}" if grant.session else "")


def _print_grants(found: Sequence["GrantView"], as_json: bool) -> None:
    from perdure.cli.render import run_log

    if as_json:
        print_json(found)
        return
    rows = [
        (
            grant.contract or "(all)",
            grant.tool,
            plain(_state(grant), "" if grant.state == "granted" else "red"),
            run_log.moment(grant.created_at),
            run_log.moment(grant.expires_at) if grant.expires_at else "",
        )
        for grant in found
    ]
    empty = "No grants. Running a contract grants it its tools."
    print_table(("CONTRACT", "TOOL", "STATE", "SINCE", "UNTIL"), rows, empty=empty)
