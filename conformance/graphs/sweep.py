"""Shares seeds out among workers, and keeps the outcomes."""

import argparse
import contextlib
import json
import random
import re
import sys
import threading
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from conformance.graphs.case import Case, Outcome, Place, Verdict
from conformance.graphs.script import reproducer
from conformance.graphs.shrinking import shrink
from conformance.graphs.worker import Died, Failed, Worker

_COMMONEST = 12


class Sweep:
    """`options` are those of the command."""

    def __init__(self, options: argparse.Namespace) -> None:
        self.options, self.deadline = options, time.monotonic() + options.seconds
        self.records: list[dict[str, Any]] = []
        self._lock = threading.Lock()
        with contextlib.closing(Worker(options.patience)) as worker:
            self.places: list[Place] = worker.ask(
                "find", options.targets, options.device, options.drivers
            )

    def _places_for(self, seed: int, case: Case) -> list[Place]:
        # Without its option, such a target is the same as another.
        options = {"matrices": "precision", "-int8": "activations"}
        idle = tuple(end for end, option in options.items() if option not in case.options)
        places = [p for p in self.places if not p.target.endswith(idle)] or self.places
        count = min(self.options.targets_per_graph or len(places), len(places))
        return random.Random(f"places {seed}").sample(places, count)

    def _reproducer(
        self, worker: Worker, case: Case, outcome: Outcome, places: Sequence[Place]
    ) -> str:
        if outcome.verdict is Verdict.HUNG:  # each try would take all our patience
            return reproducer(case, outcome.place or places[0], outcome)
        # A fault of export names no place, and may belong to any target.
        failing = (place for place in places if worker.judge(case, [place]).verdict.is_fault)
        place = outcome.place or next(failing, places[0])
        latest = outcome

        def still_fails(candidate: Case) -> bool:
            nonlocal latest
            if time.monotonic() > self.deadline:
                return False
            found = worker.judge(candidate, [place])
            latest = found if found.verdict is outcome.verdict else latest
            return latest is found

        smallest = shrink(case, still_fails, self.options.shrink)
        return reproducer(smallest, place, latest)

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
            record["reproducer"] = self._reproducer(worker, case, outcome, places)
        return record

    def _work(self, seeds: Iterator[int]) -> None:
        with contextlib.closing(Worker(self.options.patience)) as worker:
            while time.monotonic() < self.deadline and (seed := next(seeds, None)) is not None:
                try:
                    record = self._record(worker, seed)
                except Failed as failure:
                    record = {"seed": seed, "verdict": Verdict.CRASHED, "detail": str(failure)}
                    print(f"\n# Seed {seed} could not be judged\n{failure}", flush=True)
                with self._lock:
                    self.records.append(record)
                    if "reproducer" in record:
                        print(f"\n# Seed {seed}\n{record['reproducer']}", flush=True)
                    if len(self.records) % 100 == 0:
                        print(f"{len(self.records)} graphs", file=sys.stderr, flush=True)
                        self.save()

    def run(self) -> None:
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
