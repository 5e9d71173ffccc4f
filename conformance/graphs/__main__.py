"""Compares random graphs with eager PyTorch on each target, and shrinks those that fail.

It uses the best GPU, or where there is none, the software drivers. It exits with 1 if a graph was
wrong, crashed or hung.
"""

import argparse
import contextlib
import json
import math
import os
import random
import re
import sys
import tempfile
import threading
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any
from unittest import mock

from conformance.graphs.case import Case, Outcome, Place, Verdict
from conformance.graphs.script import reproducer
from conformance.graphs.shrinking import shrink
from conformance.graphs.worker import Died, Worker
from scripts.drivers import layer_environment
from vkdelegate.errors import Error

_COMMONEST = 12


def _seeds(text: str) -> range:
    if not (match := re.fullmatch(r"(\d+)(?::(\d+))?", text)):
        raise argparse.ArgumentTypeError(f"{text!r} is neither one seed nor FIRST:END")
    if not (seeds := range(int(match[1]), int(match[2] or int(match[1]) + 1))):
        raise argparse.ArgumentTypeError(f"{text} has no seeds")
    return seeds


def _positive(text: str) -> int:
    if not text.isdigit() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text!r} is not a positive whole number")
    return int(text)


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("python -m conformance.graphs", description=__doc__)
    add = parser.add_argument
    add("--seeds", type=_seeds, default="0:2000", help="FIRST:END, or one seed; by default 0:2000")
    add("--jobs", type=_positive, default=os.cpu_count(), help="worker processes")
    add("--seconds", type=float, default=math.inf, help="start nothing new after so long")
    add("--targets", nargs="+", default=[], help="by default, all the built-in ones that can run")
    add("--targets-per-graph", type=_positive, help="a random choice of so many for each graph")
    where = parser.add_mutually_exclusive_group().add_argument
    where("--device", help="an index, or part of a name")
    where("--drivers", nargs="+", default=[], help="swiftshader, lavapipe or lavapipe26")
    add("--patience", type=_positive, default=300, help="seconds before a graph counts as hung")
    add("--shrink", type=int, default=60, help="the most tries at a smaller graph, per fault")
    add("--json", type=Path, help="write each graph's outcome and the reproducers here")
    return parser


def _shrunk(
    worker: Worker, case: Case, outcome: Outcome, places: Sequence[Place], run: "Run"
) -> str:
    """The reproducer of a fault."""
    # A fault of export may belong to any target.
    for place in [outcome.place] if outcome.place else places:
        if len(places) == 1 or outcome.place or worker.judge(case, [place]).verdict.is_fault:
            break
    last = [outcome]

    def still_fails(candidate: Case) -> bool:
        if time.monotonic() > run.deadline:
            return False
        last.append(worker.judge(candidate, [place]))
        return last[-1].verdict is outcome.verdict or not last.pop()

    tries = 0 if outcome.verdict is Verdict.HUNG else run.options.shrink
    return reproducer(shrink(case, still_fails, tries), place, last[-1])


class Run:
    def __init__(self, options: argparse.Namespace) -> None:
        self.options, self.deadline = options, time.monotonic() + options.seconds
        self.records: list[dict[str, Any]] = []
        self._lock = threading.Lock()
        with contextlib.closing(Worker(options.patience)) as worker:
            self.places: list[Place] = worker.ask(
                "find", options.targets, options.device, options.drivers
            )

    def _places_for(self, seed: int, case: Case) -> list[Place]:
        # In float32, `matrices` is the same as `desktop`.
        places = [p for p in self.places if p.target != "matrices" or "precision" in case.options]
        places = places or self.places
        count = min(self.options.targets_per_graph or len(places), len(places))
        return random.Random(f"places {seed}").sample(places, count)

    def _record(self, worker: Worker, seed: int) -> dict[str, Any]:
        try:
            case = worker.ask("generate", seed)
        except Died as death:  # in eager PyTorch
            return {"seed": seed, "verdict": Verdict.NOT_EXPORTABLE, "detail": f"eager: {death}"}
        places = self._places_for(seed, case)
        outcome = worker.judge(case, places)
        if outcome.verdict is Verdict.NOT_EXPORTABLE and case.dynamic_sizes:
            case = case.at_sizes_of(0)
            outcome = worker.judge(case, places)
        record = {"seed": seed, "verdict": outcome.verdict, "detail": outcome.detail}
        record["targets"] = [place.target for place in places]
        record["dynamic"] = bool(case.dynamic_sizes)
        if outcome.verdict.is_fault:
            record["reproducer"] = _shrunk(worker, case, outcome, places, self)
        return record

    def _work(self, seeds: Iterator[int]) -> None:
        with contextlib.closing(Worker(self.options.patience)) as worker:
            while time.monotonic() < self.deadline and (seed := next(seeds, None)) is not None:
                record = self._record(worker, seed)
                with self._lock:
                    self.records.append(record)
                    if "reproducer" in record:
                        print(f"\n# Seed {seed}\n{record['reproducer']}", flush=True)
                    if len(self.records) % 100 == 0:
                        print(f"{len(self.records)} graphs", file=sys.stderr, flush=True)
                        self.save()

    def all(self) -> None:
        seeds = iter(self.options.seeds)
        with ThreadPoolExecutor(self.options.jobs) as pool:
            try:
                list(pool.map(self._work, [seeds] * self.options.jobs))
            finally:
                self.deadline = 0

    def counts(self) -> dict[str, int]:
        return {v: sum(record["verdict"] is v for record in self.records) for v in Verdict}

    def save(self) -> None:
        if path := self.options.json:
            graphs = sorted(self.records, key=lambda record: record["seed"])
            report = {"places": list(map(str, self.places)), "counts": self.counts()}
            path.write_text(json.dumps({**report, "graphs": graphs}, indent=1))

    def summary(self) -> str:
        lines = [f"{len(self.records)} graphs"]
        for verdict, count in self.counts().items():
            records = [record for record in self.records if record["verdict"] is verdict]
            lines.append(f"{count:6} {verdict}")
            if Verdict(verdict).is_fault:
                lines += [f"         seed {r['seed']}: {r['detail'][:160]}" for r in records]
            elif verdict is not Verdict.DEVICE:
                reasons = Counter(re.sub(r"\b\d+\b", "N", r["detail"])[:110] for r in records)
                lines += [f"{n:12} {reason}" for reason, n in reasons.most_common(_COMMONEST)]
        return "\n".join(lines)


def main(arguments: Sequence[str] | None = None) -> int:
    parser = _parser()
    options = parser.parse_args(arguments)
    layer = layer_environment() if os.environ.get("VKD_VALIDATE") else {}
    with (
        tempfile.TemporaryDirectory() as cache,  # no shader of a random graph is worth keeping
        mock.patch.dict(os.environ, layer, VKD_CACHE_DIR=cache),
    ):
        try:
            run = Run(options)
            run.save()
        except (Error, Died, OSError) as error:
            parser.error(str(error))
        print(*run.places, sep="\n", flush=True)
        try:
            run.all()
        finally:
            run.save()
            print(run.summary())
    return int(any(record["verdict"].is_fault for record in run.records))


if __name__ == "__main__":
    sys.exit(main())
