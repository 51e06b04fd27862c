"""What a real worker sends by OTLP, decoded with OpenTelemetry's own protobuf definitions."""

import json
import os
import signal
from collections import Counter
from contextlib import closing
from types import SimpleNamespace

import pytest
from opentelemetry.proto.collector.metrics.v1.metrics_service_pb2 import ExportMetricsServiceRequest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from perdure.config.settings import Settings
from perdure.core.errors import UsageError
from perdure.store import effects
from perdure.store.database import Store
from perdure.telemetry import export
from tests.support.conversations import is_sub_agent
from tests.support.model_replies import attempts
from tests.support.model_server import call, error, say
from tests.support.receiver import Receiver
from tests.support.user import User, ticket_action
from tests.support.waiting import wait_for

SECRET = "planted-7f3a9c1e5b8d2046"


def facts(attributes):
    return {a.key: getattr(a.value, a.value.WhichOneof("value")) for a in attributes}


class Collector(Receiver):
    def _bodies(self, path):
        return [post.body for post in list(self.received) if post.path == path]

    def spans(self):
        return [
            SimpleNamespace(
                name=span.name,
                id=span.span_id,
                parent=span.parent_span_id,
                trace=span.trace_id,
                times=(span.start_time_unix_nano, span.end_time_unix_nano),
                facts=facts(span.attributes),
            )
            for body in self._bodies("/v1/traces")
            for resource in ExportTraceServiceRequest.FromString(body).resource_spans
            for scope in resource.scope_spans
            for span in scope.spans
        ]

    def named(self, name):
        return [span for span in self.spans() if span.name == name]

    def latest(self, name):
        found = [
            getattr(metric, metric.WhichOneof("data")).data_points
            for body in self._bodies("/v1/metrics")
            for resource in ExportMetricsServiceRequest.FromString(body).resource_metrics
            for scope in resource.scope_metrics
            for metric in scope.metrics
            if metric.name == name
        ]
        return found[-1] if found else []


@pytest.fixture
def collector():
    with Collector() as running:
        yield running


def test_a_run_is_one_trace_across_a_sub_agent_and_a_killed_worker(
    make_home, temporal_address, tmp_path, model, receiver, tickets, collector
):
    home = make_home(
        TEMPORAL_ADDRESS=temporal_address,
        OTEL_EXPORTER_OTLP_ENDPOINT=collector.url,
        OTEL_METRIC_EXPORT_INTERVAL="200",
        PERDURE_LOG_FORMAT="json",
    )
    user = User(home, tmp_path, model)
    (tmp_path / "notes.txt").write_text("Confidential notes.")

    def respond(request):
        if is_sub_agent(request):
            script = [call("read_file", path="notes.txt"), "Confidential summary."]
        else:
            task = call("delegate_task", tasks=[{"goal": "Confidential goal."}])
            script = [task, call("open", title="Confidential title"), "Confidential report."]
        return script[sum(turn.role == "assistant" for turn in request.turns)]

    model.respond = respond
    run = user.start(
        sources={"file": "notes.txt"},
        tools=["delegate_task", "read_file", "open"],
        actions={"open": ticket_action(tickets)},
        consumer={"name": "reader", "decides": "x", "deliver": f"webhook:{receiver.url}"},
    )
    user.wait(run, code=3)
    wait_for(lambda: [p.as_int for p in collector.latest("perdure.approvals.waiting")] == [1])
    [letter] = wait_for(lambda: collector.named("deliver"))
    with closing(Store.open(home.settings)) as store:
        wait_for(
            lambda: store.read_now(effects.get, letter.facts["perdure.effect.id"]).state == "done"
        )
    os.kill(home.worker_pid(), signal.SIGKILL)
    user.cli("approve", user.json("approvals", "list")[0]["id"])
    user.wait(run)
    [root] = wait_for(lambda: collector.named("invoke_agent job"))

    spans = collector.spans()
    [agent] = collector.named("invoke_agent sub-agent")
    chat = f"chat {user.env['PERDURE_MODEL'].partition('/')[2]}"
    assert {span.trace for span in spans} == {root.trace} and not root.parent
    assert Counter(span.name for span in spans if span.parent == root.id) == {
        "trigger manual": 1,
        "read_source": 1,
        chat: 3,
        "invoke_agent sub-agent": 1,
        "execute_tool delegate_task": 1,
        "execute_tool open": 1,
        "verify": 1,
        "deliver": 2,
    }
    assert Counter(span.name for span in spans if span.parent == agent.id) == {
        chat: 2,
        "execute_tool read_file": 1,
    }
    assert len({span.id for span in spans}) == len(spans) == 15
    assert all(root.times[0] <= s.times[0] <= s.times[1] <= root.times[1] for s in spans)
    used = sum(span.facts["gen_ai.usage.input_tokens"] for span in collector.named(chat))
    assert used == user.json("runs", "show", run)["usage"]["input_tokens"]
    assert not any(b"Confidential" in post.body for post in collector.received)

    [counted] = wait_for(lambda: collector.latest("perdure.runs"))
    assert (counted.as_int, facts(counted.attributes)["perdure.run.status"]) == (1, "succeeded")
    assert [p.as_int for p in collector.latest("perdure.effects.in_doubt")] == [0]
    lines = map(json.loads, (home.path / "logs" / "worker.log").read_text().splitlines())
    assert [line["message"] for line in lines if line["run"] == run] == ["job ended: succeeded."]


def test_a_planted_secret_is_in_no_store_history_log_or_trace(
    make_home, tmp_path, model, tickets, collector
):
    home = make_home(
        OTEL_EXPORTER_OTLP_ENDPOINT=collector.url,
        OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT="true",
    )
    user = User(home, tmp_path, model)
    user.cli("config", "set", "TICKETS_TOKEN", SECRET)
    (tmp_path / "leak.txt").write_text(f"The token is {SECRET}.")
    action = ticket_action(tickets)
    action["do"]["headers"] = {"Authorization": "Bearer {secret.TICKETS_TOKEN}"}
    model.script(
        attempts(error(500, f"Upstream choked on {SECRET}"), call("read_file", path="leak.txt")),
        call("open", title=f"Rotate {SECRET}"),
        say(f"It was {SECRET}."),
    )

    user.run(
        "--input",
        f"note={SECRET}",
        outcome=f"{SECRET} is looked after: {{input.note}}.",
        inputs={"note": "string"},
        sources=[{"file": "leak.txt"}, {"command": "cat leak.txt"}],
        tools=["read_file", "open"],
        actions={"open": action},
        authority={"alone": "open"},
        verifier={"command": "cat leak.txt; exit 1"},
        recovery={"repairs": 0},
        code=1,
    )
    user.cli("down")

    [result] = [span.facts for span in collector.named("execute_tool read_file")]
    assert "The token is " in result["gen_ai.tool.call.result"]
    assert collector.named("undo open")
    assert collector.named("invoke_agent job")[0].facts["error.type"] == "verifier"
    kept = {path: path.read_bytes() for path in home.path.rglob("*") if path.is_file()}
    assert {"store.db", "temporal.db", "worker.log"} <= {path.name for path in kept}
    assert [path.name for path, data in kept.items() if SECRET.encode() in data] == [".env"]
    assert not any(SECRET.encode() in post.body for post in collector.received)
    assert not any(SECRET in request.text for request in model.requests)


@pytest.mark.parametrize(
    ("variables", "signals"),
    [
        ({}, []),
        ({"OTEL_EXPORTER_OTLP_ENDPOINT": "x"}, ["TRACES", "METRICS"]),
        ({"OTEL_EXPORTER_OTLP_TRACES_ENDPOINT": "x"}, ["TRACES"]),
        ({"OTEL_EXPORTER_OTLP_ENDPOINT": "x", "OTEL_METRICS_EXPORTER": "none"}, ["TRACES"]),
        ({"OTEL_EXPORTER_OTLP_ENDPOINT": "x", "OTEL_SDK_DISABLED": "TRUE"}, []),
    ],
)
def test_the_usual_variables_say_what_is_sent(variables, signals):
    assert list(export.wanted(Settings(os.environ | variables))) == signals


def test_a_protocol_that_is_not_spoken_is_refused():
    variables = {"OTEL_EXPORTER_OTLP_ENDPOINT": "x", "OTEL_EXPORTER_OTLP_PROTOCOL": "http/json"}
    with pytest.raises(UsageError, match="http/protobuf"):
        export.wanted(Settings(os.environ | variables))
