"""A process that makes and judges cases, so that a crash or a hang ends nothing else."""

import multiprocessing
import signal
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from conformance.graphs.case import Case, Outcome, Place, Verdict

# Workers are forked from one process that has imported PyTorch, and has not touched Vulkan.
_CONTEXT = multiprocessing.get_context("forkserver")
_CONTEXT.set_forkserver_preload(["conformance.graphs.service"])
_REQUESTS_PER_PROCESS = 300  # PyTorch's tracing keeps memory


def _serve(channel: Any) -> None:
    from conformance.graphs import service

    service.serve(channel)


class Died(Exception):
    def __init__(self, verdict: Verdict, detail: str) -> None:
        super().__init__(detail)
        self.verdict = verdict


class Failed(Exception):
    """The traceback of a fault in the sweep's own code."""


class Worker:
    """`patience` is the seconds that one stage of a request may take."""

    def __init__(self, patience: float) -> None:
        self.patience, self._served = patience, 0
        self._process: Any = None
        self._told: Any = None

    def close(self) -> None:
        if self._process is not None:
            self._process.kill()
            self._process.join()
            self._channel.close()
        self._process, self._served = None, 0

    def ask(self, function: str, *arguments: Any) -> Any:
        """Calls a function of `service`. Raises its `vkd.Error`, or `Died` or `Failed`."""
        if self._served >= _REQUESTS_PER_PROCESS:
            self.close()
        if self._process is None:
            self._channel, theirs = _CONTEXT.Pipe()
            self._process = _CONTEXT.Process(target=_serve, args=(theirs,), daemon=True)
            self._process.start()
            theirs.close()
        self._served += 1
        try:
            self._channel.send((function, arguments))
            while self._channel.poll(self.patience):
                kind, answer = self._channel.recv()
                if kind == "returned":
                    return answer
                if kind == "raised":
                    raise answer
                if kind == "failed":
                    raise Failed(answer)
                self._told = answer
            death = Died(Verdict.HUNG, f"no answer within {self.patience:g} s")
        except (EOFError, ConnectionError):
            self._process.join()
            code = self._process.exitcode
            ending = signal.Signals(-code).name if code < 0 else f"status {code}"
            death = Died(Verdict.CRASHED, f"the process ended with {ending}")
        self.close()
        raise death

    def judge(self, case: Case, places: Sequence[Place]) -> Outcome:
        self._told = Outcome(Verdict.NOT_EXPORTABLE)  # until eager has survived the case
        try:
            outcome = self.ask("judge", case, places)
        except Died as death:
            verdict = death.verdict if self._told.verdict.is_fault else self._told.verdict
            return replace(self._told, verdict=verdict, detail=str(death))
        if outcome.verdict.is_fault and outcome.place:
            self.close()  # the fault may have damaged its memory
        return outcome
