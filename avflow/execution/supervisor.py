"""The function of every task: it passes a batch to a child process, and handles its faults."""

import time
from collections import deque
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from ..plugin.hooks import Event
from ..support.errors import AvflowError
from .batches import Batch, WorkerSetup
from .children import ChildExit, child_pool
from .devices import GPU_RESOURCE, count_gpu_resources
from .hosts import TaskHost, find_host
from .outcomes import Failure, Outcome, merge_outcomes
from .placement import select_step_device
from .progress import Progress

# The limit on a batch's crashes that cannot be attributed to one item.
MAX_UNATTRIBUTED_CRASH_COUNT = 5
# An item is slow once it has taken both this long, and this multiple of its step's mean.
MIN_SLOW_SECONDS = 8.0
MIN_SLOW_FACTOR = 20


def run_batch(batch: Batch, setup: WorkerSetup, *dependencies: Outcome) -> Outcome:
    """Compute the results of `batch` whose inputs the tasks `dependencies` have not failed on."""
    host = find_host(setup.run_id)
    inputs = merge_outcomes(*dependencies)
    inputs.add_packs(batch.input_packs)
    batch = replace(batch, input_packs=inputs.packs, is_retry=host.may_repeat_tasks)
    outcome = Outcome()
    if inputs.missing_keys:
        requested_keys = batch.keys
        batch = batch.drop_dependents(inputs.missing_keys)
        outcome.missing_keys = requested_keys - batch.keys
    if not any(any(work.keys) for work in batch.chain):
        return outcome
    indices = [work.instance_index for work in batch.chain]
    batch = replace(batch, devices={i: select_step_device(setup.steps[i]) for i in indices})
    if host.is_in_process:
        partial_outcomes = host.run_in_process(batch)
    else:
        partial_outcomes = _Supervisor(setup, host).run(batch)
    for partial_outcome in partial_outcomes:
        outcome.add(partial_outcome)
        host.statistics.add_statistics(partial_outcome)
        host.report(partial_outcome.list_events())
    return outcome


class _Attempt(NamedTuple):
    batch: Batch
    has_crashed: bool = False
    """The batch is one item, which has already crashed a process."""


class _Supervisor:
    """Runs one batch, so that a crash or a hang affects only the item that caused it."""

    def __init__(self, setup: WorkerSetup, host: TaskHost) -> None:
        self._setup = setup
        self._host = host
        self._queue: deque[_Attempt] = deque()
        self._unattributed_crash_count = 0

    def run(self, batch: Batch) -> Iterator[Outcome]:
        self._queue.append(_Attempt(batch))
        resources = self._setup.steps[batch.chain[0].instance_index]["resources"]
        needs_resources = any(name.upper() != GPU_RESOURCE for name in resources)
        slow_attempts: list[Iterator[Outcome | None]] = []
        while self._queue or slow_attempts:
            if not self._queue:
                self._host.secede()
                yield from filter(None, slow_attempts.pop())
                continue
            with (
                self._host.acquire_gpus(count_gpu_resources(resources)) as gpu_ids,
                self._host.acquire_slot(needs_resources=needs_resources),
            ):
                while self._queue:
                    outcomes = self._run_attempt(self._queue.popleft(), gpu_ids)
                    for outcome in outcomes:
                        if outcome is None:
                            slow_attempts.append(outcomes)
                            break
                        yield outcome

    def _run_attempt(self, attempt: _Attempt, gpu_ids: tuple[str, ...]) -> Iterator[Outcome | None]:
        """Yield the child's outcomes, and None once if an item is slow.

        The items after a slow one are queued again, for another child. On the GPUs `gpu_ids` they
        wait, since another child would load the models a second time.
        """
        batch = attempt.batch
        item_count = len(batch.item_names)
        finished_count = 0
        stop_index = item_count
        has_slow_item = False
        start_time = time.monotonic()
        self._host.raise_if_cancelled()
        with child_pool.borrow_child(self._setup.run_id, gpu_ids) as child:
            for reply in child.run_batch(self._setup, batch):
                self._host.raise_if_cancelled()
                if isinstance(reply, Outcome):
                    finished_count += reply.finished_count
                    yield reply
                elif isinstance(reply, ChildExit):
                    yield self._handle_crash(reply, attempt, range(finished_count, stop_index))
                elif reply and not has_slow_item and self._report_if_slow(batch, reply, start_time):
                    has_slow_item = True
                    if gpu_ids:
                        continue
                    stop_index = reply.item_index + 1
                    child.progress.set_item_limit(stop_index)
                    if stop_index < item_count:
                        remainder = batch.select_items(range(stop_index, item_count))
                        self._queue.append(_Attempt(remainder))
                    yield None

    def _report_if_slow(self, batch: Batch, progress: Progress, start_time: float) -> bool:
        if progress.elapsed_seconds < MIN_SLOW_SECONDS:
            return False
        steps = [self._setup.steps[work.instance_index] for work in batch.chain]
        if any(step["batch"] > 1 for step in steps):
            return False
        step_name = steps[progress.step_index]["step"]
        statistics = self._host.statistics
        if statistics.counts[step_name]:
            mean_seconds = statistics.seconds[step_name] / statistics.counts[step_name]
        elif progress.item_index:
            earlier_seconds = time.monotonic() - start_time - progress.elapsed_seconds
            mean_seconds = max(0, earlier_seconds) / progress.item_index
        else:
            return False
        if progress.elapsed_seconds <= MIN_SLOW_FACTOR * mean_seconds:
            return False
        consequence = (
            "The rest wait" if count_gpu_resources(steps[0]["resources"]) else "The rest go on"
        )
        message = (
            f"still running after {progress.elapsed_seconds:.0f} s, where others take "
            f"{mean_seconds:.2g} s. {consequence}; a 'timeout' on the step would stop it"
        )
        item_name = batch.item_names[progress.item_index]
        self._host.report([Event("slow", step_name, item_name, message)])
        return True

    def _handle_crash(self, crash: ChildExit, attempt: _Attempt, unfinished: range) -> Outcome:
        """Queue the `unfinished` items again, and return the crashing item's failure if any."""
        batch = attempt.batch
        progress = crash.progress
        if progress is None or progress.item_count > 1:
            self._unattributed_crash_count += 1
            if self._unattributed_crash_count > MAX_UNATTRIBUTED_CRASH_COUNT:
                raise AvflowError(f"workers keep stopping outside any node ({crash.reason})")
            if unfinished:
                is_unbatched = batch.is_unbatched or progress is not None
                retry = replace(batch.select_items(unfinished), is_unbatched=is_unbatched)
                self._queue.append(_Attempt(retry, attempt.has_crashed))
            return Outcome()

        item_index = progress.item_index
        other_indices = [index for index in unfinished if index != item_index]
        if other_indices:
            self._queue.append(_Attempt(replace(batch.select_items(other_indices), is_retry=True)))
        culprit = replace(batch.select_items([item_index]), is_retry=True)
        work = batch.chain[progress.step_index]
        step = self._setup.steps[work.instance_index]
        if step["timeout"] and progress.elapsed_seconds >= step["timeout"]:
            message = f"stopped at its time limit of {step['timeout']:g} s"
        elif attempt.has_crashed:
            message = f"its process died twice ({crash.reason})"
        else:
            # The process may have been killed from outside, so the item is retried once, alone.
            self._queue.append(_Attempt(culprit, has_crashed=True))
            return Outcome()
        failure = Failure(step["label"], batch.item_names[item_index], message)
        return Outcome(failures={work.keys[item_index] or b"": failure}, missing_keys=culprit.keys)
