import os

import pytest

from perdure.core.own_ports import own_ports
from perdure.core.settings import Settings
from perdure.service.processes import Process
from perdure.service.state import Folder, Gateway, Ports, State
from perdure.tools.base import Place, Refused
from perdure.tools.web.reach import Reach


def test_they_are_those_of_the_server_its_web_ui_and_every_gateway(tmp_path):
    settings, me = Settings({"PERDURE_HOME": str(tmp_path)}), Process.of(os.getpid())
    assert own_ports(settings) == set()

    folder = Folder(settings.home)
    folder.create()
    folder.write_state(State(me, ports=Ports(20001, 20002)))
    folder.mark_gateway(Gateway(me, "http://127.0.0.1:20003"))
    settings.config_file.write_text("serve: {port: 20004}")

    assert own_ports(settings) == {20001, 20002, 20003, 20004}


def test_those_of_an_external_cluster_count_too(tmp_path):
    cluster = {"TEMPORAL_ADDRESS": "localhost:7233", "PERDURE_UI_URL": "http://localhost:8233/"}

    assert own_ports(Settings({"PERDURE_HOME": str(tmp_path), **cluster})) == {7233, 8233}


@pytest.mark.parametrize("name", ["127.0.0.1", "localhost", "[::ffff:127.0.0.1]"])
def test_the_web_tools_refuse_them_even_where_loopback_is_allowed(tmp_path, name):
    settings = Settings({"PERDURE_HOME": str(tmp_path)})
    settings.config_file.write_text("{serve: {port: 20004}, web: {private_hosts: 127.0.0.1}}")
    reach = Reach.of(Place(settings, tmp_path, session_id="a chat"))

    reach.require_possible(f"http://{name}:20005/")
    with pytest.raises(Refused, match="Perdure's own service"):
        reach.require_possible(f"http://{name}:20004/")
