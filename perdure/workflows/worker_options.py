"""Every workflow, and the options that a worker and a replay must share."""

from typing import Any

from temporalio.worker import UnsandboxedWorkflowRunner

from perdure.workflows.batch import BatchWorkflow
from perdure.workflows.compensation import CompensationWorkflow
from perdure.workflows.contract_run import ContractRunWorkflow
from perdure.workflows.delivery import DeliveryWorkflow
from perdure.workflows.session import SessionWorkflow
from perdure.workflows.slot import SlotWorkflow
from perdure.workflows.turn import TurnWorkflow


def options() -> dict[str, Any]:
    return {
        "workflows": [
            ContractRunWorkflow,
            SessionWorkflow,
            TurnWorkflow,
            CompensationWorkflow,
            SlotWorkflow,
            DeliveryWorkflow,
            BatchWorkflow,
        ],
        # The SDK's sandbox would import the package again for each workflow, which takes most of a
        # second, or else pass it through unchecked. `lint-imports` keeps I/O out instead.
        "workflow_runner": UnsandboxedWorkflowRunner(),
        # By default a bug would leave the workflow, and so the run, open for ever.
        "workflow_failure_exception_types": [Exception],
    }
