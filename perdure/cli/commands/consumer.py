"""`inbox`, `accept`, `reject`, `route`, `discard` and `review`."""

from typing import TYPE_CHECKING, Annotated

import typer

from perdure.cli.caller import duration, settings_of, with_client
from perdure.cli.commands.effects import show_report
from perdure.cli.commands.runs import Limit, RunArgument
from perdure.cli.commands.web_app import print_link
from perdure.cli.render.output import JsonFlag, out, plain, print_json, print_table, warn
from perdure.core.errors import PerdureError, UsageError
from perdure.core.ids import short
from perdure.core.labels import cost_cell, unknown_spend
from perdure.core.states import Verdict

if TYPE_CHECKING:
    from rich.text import Text

    from perdure.client.results.inbox import InboxItem
    from perdure.client.results.review import Review

_ADVICE_COLOURS = {"keep": "green", "shrink": "yellow", "stop": "red"}

ReplaceFlag = Annotated[
    bool, typer.Option("--replace", help="Take the place of an earlier verdict, whoever gave it.")
]


def inbox(
    context: typer.Context,
    run: Annotated[str | None, typer.Argument(metavar="[RUN]", help="Open this one.")] = None,
    answered: Annotated[bool, typer.Option("--all", help="List answered ones too.")] = False,
    limit: Limit = 50,
    web: Annotated[
        bool, typer.Option("--web", help="Print a one-time link to the web inbox.")
    ] = False,
    sign_out: Annotated[
        bool, typer.Option("--sign-out", help="Sign every browser out of the web inbox.")
    ] = False,
    as_json: JsonFlag = False,
) -> None:
    """List the results and notices that await your answer, or open one."""
    from perdure.cli.render import run_log
    from perdure.core.labels import one_line

    if web + sign_out + (run is not None) > 1:
        raise UsageError("RUN, --web and --sign-out do different things.", "Give one of them.")
    if web or sign_out:
        (_invite if web else _sign_out)(context, as_json)
        return
    if run is not None:
        item = with_client(context, lambda client: client.inbox.open(run))
        print_json(item) if as_json else _show(item)
        return
    found = with_client(context, lambda client: client.inbox.items(answered=answered, limit=limit))
    if as_json:
        print_json(found)
        return
    rows = [
        (
            short(item.id),
            item.contract,
            run_log.moment(item.created_at),
            _state(item),
            one_line(" ".join([*item.notices, item.report or ""]), 60)
            or "(pruned)" * bool(item.pruned_at),
        )
        for item in found
    ]
    print_table(
        ("RUN", "CONTRACT", "STARTED", "STATE", "TEXT"), rows, empty="No result awaits an answer."
    )
    if pending := with_client(context, lambda client: client.approvals.pending()):
        out.print(f"\nCalls that wait for approval: {len(pending)}. See `perdure approvals list`.")
    if doubts := with_client(context, lambda client: client.inbox.doubts()):
        how = "See `perdure effects list --state in_doubt`."
        out.print(f"\nEffects that wait for your ruling: {len(doubts)}. {how}")


def accept(
    context: typer.Context,
    run: RunArgument,
    why: Annotated[str | None, typer.Option(metavar="TEXT", help="The next run is told.")] = None,
    replace: ReplaceFlag = False,
    as_json: JsonFlag = False,
) -> None:
    """Say that a result was of use."""
    item = with_client(
        context, lambda c: c.inbox.answer(run, Verdict.ACCEPTED, why, overrule=replace)
    )
    _print_verdict(context, item, as_json)


def reject(
    context: typer.Context,
    run: RunArgument,
    why: Annotated[str, typer.Option(metavar="TEXT", help="The next run is told.")],
    undo: Annotated[bool, typer.Option("--compensate", help="Undo its effects too.")] = False,
    replace: ReplaceFlag = False,
    as_json: JsonFlag = False,
) -> None:
    """Say that a result was wrong, and why."""
    item = with_client(
        context,
        lambda c: c.inbox.answer(run, Verdict.REJECTED, why, will_undo=undo, overrule=replace),
    )
    report = with_client(context, lambda client: client.inbox.compensate(item.id)) if undo else None
    if as_json:
        print_json({**vars(item), "compensation": report})
    else:
        _print_verdict(context, item, as_json)
        if report:
            show_report(report)
        elif item.branch_undo:
            out.print(plain(item.branch_undo))
        if item.used_by:
            out.print(plain(item.who_used_it, "yellow"))
    raise typer.Exit(1 if report and report.failed else 0)


def route(
    context: typer.Context,
    run: RunArgument,
    to: Annotated[str, typer.Option(metavar="NAME", help="They read it with `--as NAME inbox`.")],
    replace: ReplaceFlag = False,
    as_json: JsonFlag = False,
) -> None:
    """Move a result to someone else's inbox, for them to answer."""
    item = with_client(context, lambda client: client.inbox.route(run, to, overrule=replace))
    moved = f"Run {short(item.id)} is now with {to}.{_about_replaced(item)}"
    print_json(item) if as_json else out.print(plain(moved))


def discard(
    context: typer.Context,
    run: RunArgument,
    replace: ReplaceFlag = False,
    as_json: JsonFlag = False,
) -> None:
    """Clear a result or a notice from the inbox, without judging it."""
    item = with_client(context, lambda c: c.inbox.answer(run, Verdict.DISCARDED, overrule=replace))
    _print_verdict(context, item, as_json)


def review(
    context: typer.Context,
    since: Annotated[str, typer.Option(metavar="DURATION", help="How far back to look.")] = "30d",
    as_json: JsonFlag = False,
) -> None:
    """Show what each contract costs for each accepted result, and whether to keep it.

    It divides all spend, failures included, by the accepted results, and calls a change of 20%
    between the period's halves a trend. Once it has seen the same fault three times, it advises you
    to stop a job if no result was opened, most were rejected, or over three quarters of runs fail.
    It advises you to shrink one whose results mostly go unopened, or that mostly pays a model to
    find nothing. A result that is also delivered elsewhere never counts as unopened.
    """
    period = duration("--since", since)
    found = with_client(context, lambda client: client.reviews.of_period(period))
    if as_json:
        print_json(found)
        return
    for each in found:
        _show_review(each, context.obj.principal)
    if not found:
        out.print(plain(f"Nothing has run in the last {since}."))


def _invite(context: typer.Context, as_json: bool) -> None:
    from perdure import service

    settings = settings_of(context)
    url = service.gateway_url(settings)
    how = "Run `perdure open` or `perdure serve`, or set `serve.port` and run `perdure up`."
    if url is None:
        raise PerdureError("No gateway is serving the web inbox.", how)
    if not any(gateway.url for gateway in service.status(settings).gateways):
        # With `serve.public_url`, it may well run on another machine.
        warn(f"No gateway is serving on this machine. {how}")
    print_link(context, url, as_json=as_json)


def _sign_out(context: typer.Context, as_json: bool) -> None:
    from perdure.client.access.sign_ins import SignIns

    ended = with_client(context, lambda client: SignIns(client).end_all())
    counts = f"Browsers: {ended.browsers}. Unused links: {ended.links}."
    print_json(ended) if as_json else out.print(plain(f"Signed {ended.principal} out. {counts}"))


def _state(item: "InboxItem") -> "Text":
    from perdure.cli.render import run_log

    if item.verdict:
        state = plain(f"{item.verdict} by {item.verdict_by}")
    else:
        state = plain("opened") if item.opened else plain("new", "bold")
    return state + f", {run_log.undo_words(item.undo)}" if item.undo else state


def _show(item: "InboxItem") -> None:
    from perdure.cli.render import run_log

    facts = [f"run {short(item.id)}", run_log.moment(item.created_at), cost_cell(item.usd, 0)]
    facts += [item.status.replace("_", " "), run_log.undo_words(item.undo)]
    out.print(plain(item.contract, "bold") + plain(f"  {', '.join(filter(None, facts))}", "dim"))
    if item.pruned_at:
        out.print(plain(f"\nIts report was pruned on {run_log.moment(item.pruned_at)}."))
    for text in filter(None, [*item.notices, item.report]):
        out.print(plain(f"\n{text}"))
    run_log.show(run_log.changed_files(item.changed_files))
    if item.branch:
        out.print(plain(f"\nIts changes are on the branch {item.branch}."))
    if item.checks:
        out.print(plain("\nEvidence", "bold"))
    run_log.show(run_log.line(each.passed, each.check, each.evidence) for each in item.checks)
    if item.verdict:
        out.print(plain(f"\nIt was {item.verdict} by {item.verdict_by}. {item.why or ''}", "dim"))
    elif item.report is not None:
        out.print(plain(f"\nTo decide: {item.decides.strip()}", "dim"))
        out.print(plain(f"To answer: perdure accept {short(item.id)}  (or reject --why)", "dim"))


def _print_verdict(context: typer.Context, item: "InboxItem", as_json: bool) -> None:
    if as_json:
        print_json(item)
    elif item.verdict_by == context.obj.principal:
        out.print(plain(f"Run {short(item.id)} is {item.verdict}.{_about_replaced(item)}"))
    else:
        out.print(plain(item.who_came_first))


def _about_replaced(item: "InboxItem") -> str:
    return f" Until now it was {item.replaced}." if item.replaced else ""


def _show_review(found: "Review", principal: str) -> None:
    advice = plain(found.advice, f"bold {_ADVICE_COLOURS[found.advice]}")
    out.print(plain(found.contract, "bold") + "  " + advice + plain(f"  {found.why}"))
    layers = ", ".join(f"{count:,} {layer}" for layer, count in found.failures.items())
    each = found.usd_per_accepted
    cost = "none accepted" if each is None else f"${each:,.4f} for each accepted result"
    rows = {
        "Runs": f"{found.runs:,}, of which {found.empty:,} empty"
        + (f"; {found.not_run:,} more skipped or missed" if found.not_run else ""),
        "Failures": layers or "none",
        "Results": f"{found.results:,}: {found.accepted:,} accepted, {found.rejected:,} rejected, "
        f"{found.unread:,} unread",
        "Spend": f"${found.usd:,.4f}; {cost}" + (f", {found.trend}" if found.trend else ""),
    }
    if found.started_by != principal:
        rows["Run by"] = f"{found.started_by}. These are the runs that were for you."
    if unknown := unknown_spend(found.unknown_tokens, found.unknown_usd):
        rows["Unknown"] = unknown
    for label, text in rows.items():
        out.print(plain(f"  {label:<10}", "dim") + plain(text))
