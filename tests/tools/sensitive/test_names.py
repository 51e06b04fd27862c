from hypothesis import given, settings
from hypothesis import strategies as st

from perdure.tools.sensitive import names


@settings(max_examples=1000, derandomize=True, deadline=None)
@given(st.from_regex(names._NAMES, fullmatch=True, alphabet=st.characters(codec="ascii")))
def test_the_quick_test_passes_every_name_that_the_pattern_matches(name):
    assert names.may_be_sensitive(name)
