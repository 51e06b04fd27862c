from datetime import timedelta

from perdure.core.clock import now
from perdure.sources.reader import LastResult


async def test_the_last_result_is_the_text_and_changes_only_with_its_words(reread):
    first, same, other = [
        await reread(contract="digest", last_result=LastResult(text, now()))
        for text in ("Two commits.", "Two commits.", "None.")
    ]
    assert first.text == "Two commits."
    assert first.fingerprint == same.fingerprint != other.fingerprint


async def test_a_missing_or_old_result_is_an_error(read, refusal):
    assert "digest has no result yet" in (await refusal(contract="digest")).message
    old = LastResult("Old", now() - timedelta(hours=2))
    assert await read(contract="digest", last_result=old, max_age="3h") == "Old"
    assert "`max_age`" in (await refusal(contract="digest", last_result=old, max_age="1h")).message
