"""The worker's activities, by the type under which histories store them."""

import inspect

from temporalio import activity

from perdure import worker


def activities_by_type():
    return {
        activity._Definition.must_from_callable(method).name: method
        for group in worker.ACTIVITIES
        for name, method in inspect.getmembers(group, inspect.iscoroutinefunction)
        if not name.startswith("_")
    }
