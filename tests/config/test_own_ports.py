import os

import pytest

from perdure.config.own_ports import own_ports
from perdure.config.settings import Settings
from perdure.service.supervisor.processes import Process
from perdure.service.supervisor.state import GatewayState, Ports, ServiceFolder, ServiceState
from perdure.tools.base import ToolEnvironment, ToolRefused
from perdure.tools.web.host_rules import HostRules


def test_they_are_those_of_the_server_its_web_ui_and_every_gateway(tmp_path):
    settings, me = Settings({"PERDURE_HOME": str(tmp_path)}), Process.of(os.getpid())
    assert own_ports(settings) == set()

    folder = ServiceFolder(settings.home)
    folder.create()
    folder.write_state(ServiceState(me, ports=Ports(20001, 20002)))
    folder.register_gateway(GatewayState(me, "http://127.0.0.1:20003"))
    settings.config_file.write_text("serve: {port: 20004}")

    assert own_ports(settings) == {20001, 20002, 20003, 20004}


def test_those_of_an_external_cluster_count_too(tmp_path):
    cluster = {"TEMPORAL_ADDRESS": "localhost:7233", "PERDURE_UI_URL": "http://localhost:8233/"}

    assert own_ports(Settings({"PERDURE_HOME": str(tmp_path), **cluster})) == {7233, 8233}


@pytest.mark.parametrize("name", ["127.0.0.1", "localhost", "[::ffff:127.0.0.1]"])
def test_the_web_tools_refuse_them_even_where_loopback_is_allowed(tmp_path, name):
    settings = Settings({"PERDURE_HOME": str(tmp_path)})
    settings.config_file.write_text("{serve: {port: 20004}, web: {private_hosts: 127.0.0.1}}")
    reach = HostRules.of(ToolEnvironment(settings, tmp_path, session_id="a chat"))

    reach.require_possible(f"http://{name}:20005/")
    with pytest.raises(ToolRefused, match="Perdure's own service"):
        reach.require_possible(f"http://{name}:20004/")
