from unittest.mock import patch

import pytest

from perdure.service.temporal import server
from tests.support.home import temporal_server
from tests.support.rig import SeamRig

_TUNING = (
    *server._TUNING,
    "--dynamic-config-value=limit.historyCount.suggestContinueAsNew=50",
    # A workflow is deleted only after these, which otherwise come every 30 s.
    '--dynamic-config-value=history.transferProcessorUpdateAckInterval="1s"',
    '--dynamic-config-value=history.visibilityProcessorUpdateAckInterval="1s"',
)


@pytest.fixture(scope="module")
def rig(_temporal_fetched, tmp_path_factory):
    """One worker for a module, on a server that suggests continue-as-new after about four steps."""
    with (
        patch.object(server, "_TUNING", _TUNING),
        temporal_server(tmp_path_factory.mktemp("temporal")) as address,
        SeamRig(tmp_path_factory.mktemp("rig"), address) as rig,
    ):
        rig.start_worker().wait_until_ready()
        yield rig
        assert "Traceback" not in rig.worker.log.read_text()
