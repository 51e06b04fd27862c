async def test_the_text_is_standard_output_in_the_workspace(read, tool_env):
    assert await read(command="pwd; echo noise >&2") == f"{tool_env.workspace}\n"
    assert await read(command="true") == ""


async def test_an_input_stays_data(read, tool_env):
    value = "'; touch made; $(touch made) *"
    assert await read(command="printf %s {input.x}", inputs={"x": value}) == value
    assert list(tool_env.workspace.iterdir()) == []


async def test_it_gets_the_owners_secrets_but_not_perdures(read):
    assert await read(command='printf %s {secret.SITE_PASS} "$OPENAI_API_KEY"') == "open-sesame-42"


async def test_a_failure_shows_the_end_of_standard_error(refusal):
    error = await refusal(command="seq 9999 >&2; echo no {secret.SITE_PASS} >&2; exit 3")
    assert error.message.startswith("The command exited with code 3.")
    assert error.message.endswith("9999\nno [secret:SITE_PASS]")
    assert len(error.message) < 1100
    assert not error.passing


async def test_a_time_out_may_pass(refusal):
    error = await refusal(command="sleep 600", timeout="100ms")
    assert "time limit of 100ms" in error.message
    assert error.passing


async def test_binary_and_oversized_output_are_errors(refusal):
    assert "not text" in (await refusal(command="head -c 999 /dev/zero")).message
    assert "10 MB" in (await refusal(command="yes abcdefgh | head -c 10500000")).message
