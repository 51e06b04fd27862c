"""The tools with which a conversation makes and changes jobs. They act as its person would."""

from perdure.client.schedules.chat_tools.manage import ChangeJob, ListJobs
from perdure.client.schedules.chat_tools.remind import Remind
from perdure.client.schedules.chat_tools.schedule import ScheduleTool
from perdure.service.temporal.dispatch import Dispatch
from perdure.tools.base import Tool


def make(dispatch: Dispatch) -> list[Tool]:
    return [kind(dispatch) for kind in (ScheduleTool, Remind, ListJobs, ChangeJob)]
