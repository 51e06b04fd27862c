"""Extras are installed by the real pip, from a folder of wheels, into a folder of the test's."""

import os
import pty
import zipfile
from contextlib import suppress

import pytest

EXPORTER = "opentelemetry_exporter_otlp_proto_grpc"


@pytest.fixture
def offline(home, tmp_path):
    (wheels := tmp_path / "wheels").mkdir()
    home.env |= {"PIP_NO_INDEX": "1", "PIP_FIND_LINKS": str(wheels), "PIP_CONFIG_FILE": os.devnull}
    home.env["PIP_TARGET"] = str(tmp_path / "site")
    return wheels


def add_wheel(folder, name, version):
    info = f"{name}-{version}.dist-info"
    with zipfile.ZipFile(folder / f"{name}-{version}-py3-none-any.whl", "w") as wheel:
        wheel.writestr(
            f"{info}/METADATA", f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n"
        )
        wheel.writestr(f"{info}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\n")
        wheel.writestr(f"{info}/RECORD", "")


def worker_on_a_terminal(home, answer):
    ours, theirs = pty.openpty()
    env = {
        "OTEL_EXPORTER_OTLP_PROTOCOL": "grpc",
        "OTEL_EXPORTER_OTLP_ENDPOINT": "http://127.0.0.1:1",
    }
    process = home.spawn("worker", stdin=theirs, stdout=theirs, stderr=theirs, env=home.env | env)
    os.close(theirs)
    shown = ""
    with suppress(OSError):  # The command has closed the terminal.
        while chunk := os.read(ours, 65536).decode():
            if "now?" not in shown and "now?" in shown + chunk:
                os.write(ours, answer)
            shown += chunk
    code = process.wait(120)
    os.close(ours)
    return code, shown


@pytest.mark.parametrize(("answer", "installs"), [(b"\n", True), (b"n\n", False)])
def test_a_command_that_lacks_an_extra_offers_it(
    home, offline, tmp_path, temporal_address, answer, installs
):
    from importlib.metadata import version

    home.env["TEMPORAL_ADDRESS"] = temporal_address
    add_wheel(offline, EXPORTER, version("opentelemetry-sdk"))

    code, shown = worker_on_a_terminal(home, answer)

    assert code == 2 and "Install otlp-grpc now?" in shown, shown
    assert any(tmp_path.glob(f"site/{EXPORTER}-*")) == installs == ("command again" in shown)


def test_a_failed_installation_is_an_error(home, offline):
    assert "otlp-grpc could not be installed" in home.cli("install", "otlp-grpc", check=1).stderr


def test_only_an_extras_name_is_taken(home, offline):
    assert "Did you mean `browser`" in home.cli("install", "browsr", check=2).stderr
    assert "There is no extra" in home.cli("install", "dev", check=2).stderr
