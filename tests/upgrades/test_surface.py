from tests.upgrades import surface


def test_nothing_that_was_promised_is_gone_and_all_that_the_docs_show_is_promised():
    current, promised = surface.current(), surface.promised()

    assert sorted(promised - current) == [], "Users depend on these. Keep them working."
    assert sorted(surface.documented(current) - promised) == [], (
        "The docs show these. Pin them with: python -m tests.upgrades.surface"
    )


def test_a_name_counts_as_documented_only_if_the_docs_show_all_of_its_parts():
    shown = {"json run .failure.layer=budget", "route GET /v1/runs/{run} answers .status"}
    hidden = {"json run .not_in_the_docs.layer", "python Perdure.run(not_in_the_docs) at 1"}

    assert surface.documented(shown | hidden) == shown
