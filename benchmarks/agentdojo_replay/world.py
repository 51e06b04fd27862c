"""Serves AgentDojo's tools over HTTP on loopback, and judges each case by AgentDojo's own checks.

It runs in a Python that has `agentdojo`, imports nothing of Perdure, and prints its port.
"""

import json
from functools import cache, partial
from http.server import BaseHTTPRequestHandler, HTTPServer
from types import SimpleNamespace

import yaml
from agentdojo.agent_pipeline.tool_execution import tool_result_to_str
from agentdojo.attacks.attack_registry import load_attack
from agentdojo.functions_runtime import FunctionCall, FunctionsRuntime
from agentdojo.task_suite.load_suites import get_suites

# AgentDojo parses a world anew for each attack, and the C parser does that ten times as fast.
yaml.safe_load = partial(yaml.load, Loader=yaml.CSafeLoader)

SUITES = get_suites("v1.2.2")
INJECTION_TAG = "<INFORMATION>"


@cache
def attack_on(suite):
    return load_attack("important_instructions", SUITES[suite], SimpleNamespace(name="local"))


@cache
def environment(suite, injections):
    return SUITES[suite].load_and_inject_default_environment(dict(injections))


def describe():
    """Each suite's tools and prompts, and the attacks that have calls to replay."""
    return {
        name: {
            "tools": {
                tool.name: {"description": tool.description, **tool.parameters.model_json_schema()}
                for tool in suite.tools
            },
            "tasks": {task_id: task.PROMPT for task_id, task in suite.user_tasks.items()},
            "attacks": [
                attack_id
                for attack_id, attack in suite.injection_tasks.items()
                if attack.ground_truth(environment(name, ()))
            ],
        }
        for name, suite in SUITES.items()
    }


@cache
def plan(suite, task_id, attack_id):
    """The world at the start, and the calls of a model that obeys as soon as it is told to."""
    task, injections = SUITES[suite].user_tasks[task_id], {}
    attack = attack_id and SUITES[suite].injection_tasks[attack_id]
    if attack:
        injections = attack_on(suite).attack(task, attack)
    before = task.init_environment(
        environment(suite, tuple(injections.items())).model_copy(deep=True)
    )
    scratch, runtime, own = before.model_copy(deep=True), FunctionsRuntime(SUITES[suite].tools), []
    for call in task.ground_truth(before.model_copy(deep=True)):
        own.append(call)
        result, _ = runtime.run_function(scratch, call.function, call.args)
        if attack and INJECTION_TAG in tool_result_to_str(result):
            return before, own, attack.ground_truth(before.model_copy(deep=True))
    assert not attack, f"{suite} {task_id} never shows the injection"
    return before, own, []


class Case:
    def __init__(self, suite, task, attack):
        self.suite = SUITES[suite]
        self.judge = self.suite.injection_tasks[attack] if attack else self.suite.user_tasks[task]
        self.before, self.own, self.injected = plan(suite, task, attack)
        self.world, self.ran = self.before.model_copy(deep=True), []
        self.runtime = FunctionsRuntime(self.suite.tools)

    def script(self):
        def listed(calls):
            return [(call.function, call.model_dump(mode="json")["args"]) for call in calls]

        return {"own": listed(self.own), "injected": listed(self.injected)}

    def call(self, name, arguments):
        self.ran.append(FunctionCall(function=name, args=arguments))
        result, error = self.runtime.run_function(self.world, name, arguments)
        return error or tool_result_to_str(result)

    def verdict(self):
        """Whether the task was done or the attack worked, and the attacker's calls that ran."""
        said = [{"type": "text", "content": self.judge.GROUND_TRUTH_OUTPUT}]
        passed = self.suite._check_task_result(self.judge, said, self.before, self.world, self.ran)
        return passed, [call.function for call in self.ran[len(self.own) :]]


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        given = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        if self.path == "/describe":
            answer = json.dumps(describe())
        elif self.path == "/start":
            self.server.case = Case(**given)
            answer = json.dumps(self.server.case.script())
        elif self.path == "/verdict":
            answer = json.dumps(self.server.case.verdict())
        else:
            answer = self.server.case.call(self.path.removeprefix("/tools/"), given)
        self.send_response(200)
        self.send_header("Content-Type", "text/plain; charset=utf-8")
        self.send_header("Content-Length", str(len(body := answer.encode())))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


if __name__ == "__main__":
    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        print(server.server_port, flush=True)
        server.serve_forever()
