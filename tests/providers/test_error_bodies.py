"""Errors in the shapes and words that each provider uses."""

import json
import time

import pytest

from perdure.providers.base import ErrorClass
from perdure.providers.failures import status_error
from tests.support.model_server import error, model_gone, raw, say, spend_limit

RETRY, OVERFLOW, CREDENTIALS, QUOTA, MODEL_GONE, FATAL = ErrorClass


def read(status, message, headers=None, **fields):
    body = json.dumps({"error": {"message": message, **fields}})
    return status_error(status, headers or {}, body)


def gemini_limit(quota):
    details = [
        {
            "@type": "type.googleapis.com/google.rpc.QuotaFailure",
            "violations": [{"quotaId": quota}],
        },
        {"@type": "type.googleapis.com/google.rpc.RetryInfo", "retryDelay": "41s"},
    ]
    found = {"code": 429, "message": "You exceeded your current quota.", "details": details}
    return raw(json.dumps([{"error": found}], indent=2), "application/json", 429)


@pytest.mark.parametrize(
    ("status", "message", "code", "kind"),
    [
        (400, "You have reached your specified workspace API usage limits.", None, QUOTA),
        (429, "A limit is reached.", "project_spend_limit_exceeded", QUOTA),
        (429, "Your billing account has exceeded its monthly spending cap.", None, QUOTA),
        (403, "Your team has used all credits or reached its monthly spending limit.", None, QUOTA),
        (403, "Key limit exceeded", 403, QUOTA),
        (400, "Blocked.", "blocked_api_access", QUOTA),
        (429, "Rate limit exceeded: free-models-per-day", 429, QUOTA),
        (429, "Rate limit reached on tokens per day (TPD)", "rate_limit_exceeded", QUOTA),
        (413, "Request too large for model `m` on tokens per minute", "rate_limit_exceeded", QUOTA),
        (429, "Rate limit reached on tokens per minute (TPM)", "rate_limit_exceeded", RETRY),
        (400, "The model `m` has been decommissioned.", "model_decommissioned", MODEL_GONE),
        (404, "models/gemini-1.5-pro is not found for API version v1main", 404, MODEL_GONE),
        (404, "This model models/gemini-2.0-flash is no longer available.", 404, MODEL_GONE),
        (404, "No endpoints found for openai/gpt-5.", 404, MODEL_GONE),
        (400, "a/b is not a valid model ID", 400, MODEL_GONE),
        (400, "Model Not Exist", "invalid_request_error", MODEL_GONE),
        (400, "Invalid model: m", "1500", MODEL_GONE),
        (400, "Invalid model parameter: top_k", None, FATAL),
        (400, "The parameter temperature for this model is deprecated", None, FATAL),
        (429, "You may make 30 requests per minute, and 1000 per day.", None, RETRY),
        (404, "The API deployment for this resource is missing.", "DeploymentNotFound", MODEL_GONE),
        (404, "Publisher Model `projects/p/models/m` was not found.", 404, MODEL_GONE),
        (403, "Project `p` does not have access to model `m`", "model_not_found", MODEL_GONE),
        (400, "`top_p` is deprecated for this model.", None, FATAL),
        (404, "No endpoints found that support tool use.", 404, FATAL),
        (404, "Not Found", None, FATAL),
        (400, "Try to load the model with a larger context length.", None, OVERFLOW),
    ],
)
def test_an_error_is_classed_by_its_words(status, message, code, kind):
    assert read(status, message, code=code).kind is kind


async def test_anthropics_spend_limit_is_a_quota(converse, server):
    server.script(spend_limit())
    assert (await converse(server.env("anthropic")).failure()).kind is QUOTA


async def test_a_model_that_is_gone_comes_with_the_fix(talk, server):
    server.script(model_gone())
    failure = await talk.failure()
    assert (failure.kind, len(server.requests)) == (MODEL_GONE, 1)
    assert f"`perdure models list {talk.env['PERDURE_MODEL'].split('/')[0]}`" in failure.message


@pytest.mark.parametrize(("period", "kind"), [("Minute", RETRY), ("Day", QUOTA)])
async def test_geminis_wait_and_period_are_read_from_the_body(converse, server, period, kind):
    server.script(gemini_limit(f"GenerateRequestsPer{period}PerProjectPerModel-FreeTier"))
    failure = await converse(server.env()).failure()
    assert (failure.kind, failure.status, failure.retry_after) == (kind, 429, 41)


@pytest.mark.parametrize(
    ("message", "headers", "seconds"),
    [
        ("Please try again in 7m12.5s.", {}, 432.5),
        ("Please try again in 250ms.", {}, 0.25),
        ("Please retry after 20 seconds.", {}, 20),
        ("Please try again in 9s.", {"retry-after": "2"}, 2),
        ("", {"x-ratelimit-remaining-tokens": "0", "x-ratelimit-reset-tokens": "1m6s"}, 66),
        ("", {"x-ratelimit-remaining-requests": "9", "x-ratelimit-reset-requests": "8h"}, None),
        ("Please try again in a moment.", {}, None),
    ],
)
def test_a_wait_is_read_from_the_message_or_the_limit_headers(message, headers, seconds):
    assert read(429, message, headers).retry_after == seconds


def test_openrouters_reset_time_is_a_wait():
    reset = {"X-RateLimit-Reset": str(int((time.time() + 3600) * 1000))}
    failure = read(429, "Rate limit exceeded", metadata={"headers": reset})
    assert failure.retry_after == pytest.approx(3600, rel=0.1)


async def test_a_rate_limit_in_mid_stream_has_its_status_and_its_wait(talk, server):
    server.script(say("Half of this.").failing(error(429, "Please try again in 12s.")))
    failure = await talk.failure()
    assert (failure.kind, failure.status, failure.retry_after) == (RETRY, 429, 12)


@pytest.mark.parametrize(
    ("cause", "kind"),
    [
        (json.dumps({"error": {"message": "prompt is too long: 9 > 8"}}), OVERFLOW),
        ({"error": {"message": "prompt is too long: 9 > 8"}}, OVERFLOW),
        ("prompt is too long: 9 > 8", OVERFLOW),
    ],
)
def test_openrouters_error_is_that_of_the_provider_behind_it(cause, kind):
    metadata = {"raw": cause, "provider_name": "Anthropic"}
    failure = read(400, "Provider returned error", code=400, metadata=metadata)
    assert failure.kind is kind
    assert failure.message == "HTTP 400: Anthropic: prompt is too long: 9 > 8"
