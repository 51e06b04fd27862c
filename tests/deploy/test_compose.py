"""What `docker compose config` accepts, and goes wrong only when the file is run."""

from pathlib import Path

from ruamel.yaml import YAML

COMPOSE = Path(__file__).parents[2] / "deploy" / "compose.yaml"
SERVICES = YAML(typ="safe").load(COMPOSE)["services"]


def test_no_two_services_build_one_tag():
    tags = [each.get("image", name) for name, each in SERVICES.items() if "build" in each]
    assert len(tags) == len(set(tags)) == 2


def test_each_service_that_keeps_running_has_a_limit_on_its_log():
    lasting = [each for each in SERVICES.values() if "restart" in each]
    assert lasting and all("max-size" in each["logging"]["options"] for each in lasting)
