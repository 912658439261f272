"""The kinds of step by their stored names, which are part of the stored format."""

from queuety.workflows.steps.base import Step
from queuety.workflows.steps.delay import Delay
from queuety.workflows.steps.for_each import ForEach
from queuety.workflows.steps.parallel import Parallel
from queuety.workflows.steps.people import WaitForPerson
from queuety.workflows.steps.repeat import Repeat, RepeatByCondition
from queuety.workflows.steps.run_workflow import RunWorkflow
from queuety.workflows.steps.signals import WaitForSignal, WaitForSignals
from queuety.workflows.steps.start_workflows import StartWorkflows
from queuety.workflows.steps.then import Then
from queuety.workflows.steps.wait_for_workflows import WaitForWorkflows

KINDS: dict[str, type[Step]] = {
    step.kind: step
    for step in (
        Then,
        Parallel,
        ForEach,
        Delay,
        Repeat,
        RepeatByCondition,
        WaitForSignal,
        WaitForSignals,
        WaitForPerson,
        RunWorkflow,
        StartWorkflows,
        WaitForWorkflows,
    )
}
