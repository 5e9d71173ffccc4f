"""Runs PyTorch's operator samples on the device that VKD_DEVICE and VK_ICD_FILENAMES pick.

Each verdict goes to the results file at once, and a later run continues from there.
"""

import argparse
import faulthandler
import fnmatch
import json
import logging
import multiprocessing
import multiprocessing.connection
import os
import random
import sys
import warnings
from collections import Counter, deque
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, TextIO

import torch
from tqdm import tqdm

import vkdelegate as vkd
from conformance import judge
from conformance.samples import operators, samples_of
from vkdelegate.backend.ir import dtypes

_BATCH = 32
_SECONDS_PER_BATCH = 300
_PORTIONS_PER_PROCESS = 150  # PyTorch's tracing keeps memory

Key = tuple[str, str, int]  # operator, dtype and the sample's number


@dataclass(frozen=True)
class Portion:
    operator: str
    dtype: str
    numbers: list[int]


def _work(channel: Any, parents_end: Any, setting: judge.Setting) -> None:
    """Answers each portion with its outcomes, and then with None."""
    parents_end.close()  # or this process would wait for ever if the sweep is killed
    warnings.simplefilter("ignore")
    logging.disable()
    torch.set_num_threads(1)
    os.dup2(os.open(os.devnull, os.O_WRONLY), 2)  # torch.export prints the graph that it fails on
    for _ in range(_PORTIONS_PER_PROCESS):
        portion = channel.recv()
        faulthandler.dump_traceback_later(_SECONDS_PER_BATCH, exit=True)
        samples = samples_of(portion.operator, portion.dtype)
        for outcome in judge.judge([samples[n] for n in portion.numbers], setting):
            channel.send(outcome)
        faulthandler.cancel_dump_traceback_later()
        channel.send(None)


class _Worker:
    def __init__(self, setting: judge.Setting) -> None:
        self.channel, theirs = multiprocessing.Pipe()
        context = multiprocessing.get_context("fork")
        arguments = theirs, self.channel, setting
        self.process = context.Process(target=_work, args=arguments, daemon=True)
        self.process.start()
        theirs.close()
        self.served = 0

    def give(self, portion: Portion) -> None:
        self.portion, self.served = portion, self.served + 1
        self.channel.send(portion)

    def stop(self) -> int | None:
        self.process.kill()
        self.process.join()
        return self.process.exitcode


def run(
    portions: Sequence[Portion], setting: judge.Setting, jobs: int
) -> Iterator[tuple[Key, judge.Outcome]]:
    """After a crash, the samples that were in hand are tried singly, to find which it was."""
    pending, busy, idle = deque(portions), dict[Any, _Worker](), list[_Worker]()
    while pending or busy:
        while pending and len(busy) < jobs:
            worker = idle.pop() if idle else _Worker(setting)
            worker.give(pending.popleft())
            busy[worker.channel] = worker
        for channel in multiprocessing.connection.wait(list(busy)):
            worker = busy[channel]
            operator, dtype, numbers = vars(worker.portion).values()
            try:
                outcome = worker.channel.recv()
            except (EOFError, ConnectionError):
                ending = f"the process ended with {busy.pop(channel).stop()}"
                if len(numbers) != 1:
                    pending.extendleft(Portion(operator, dtype, [n]) for n in numbers)
                    continue
                outcome = judge.Outcome(numbers[0], judge.CRASHED, ending)
            if outcome is not None:
                numbers.remove(outcome.number)
                yield (operator, dtype, outcome.number), outcome
            elif busy.pop(channel).served < _PORTIONS_PER_PROCESS:
                idle.append(worker)
            else:
                worker.stop()
    for worker in idle:
        worker.stop()


def _chosen(options: argparse.Namespace) -> Iterator[Key]:
    names = [n for n in operators() if any(fnmatch.fnmatchcase(n, p) for p in options.operators)]
    if not names:
        sys.exit(f"no operator of op_db matches {' or '.join(options.operators)}")
    for dtype in options.dtypes:
        for name in names:
            numbers = range(len(samples_of(name, dtype)))
            count = min(options.samples or len(numbers), len(numbers))
            picked = random.Random(f"{name} {dtype}").sample(numbers, count)
            yield from ((name, dtype, number) for number in sorted(picked))


def _portions(keys: Sequence[Key]) -> list[Portion]:
    portions: list[Portion] = []
    for operator, dtype, number in keys:
        last = portions[-1] if portions else Portion("", "", [])
        if (last.operator, last.dtype) != (operator, dtype) or len(last.numbers) == _BATCH:
            portions.append(Portion(operator, dtype, []))
        portions[-1].numbers.append(number)
    return portions


def _read(results: TextIO, where: str) -> dict[Key, judge.Outcome]:
    results.seek(0)
    known = {}
    for line in results:
        try:
            entry = json.loads(line)
        except ValueError:  # a run was stopped in the middle of it
            continue
        if entry.pop("where") == where:
            key = entry.pop("operator"), entry.pop("dtype"), entry["number"]
            known[key] = judge.Outcome(**entry)
    results.write("\n")
    return known


def report(outcomes: dict[Key, judge.Outcome]) -> bool:
    """Prints the faults and a table, and says whether nothing was wrong or crashed."""
    faults = {k: o for k, o in outcomes.items() if o.verdict in (judge.WRONG, judge.CRASHED)}
    for (operator, dtype, number), outcome in faults.items():
        print(f"{outcome.verdict}: {operator} {dtype} #{number}: {outcome.detail}")
    print("| dtype", *judge.VERDICTS, "of the exportable: on the device", "right |", sep=" | ")
    print("|---" * (len(judge.VERDICTS) + 3) + "|")
    for dtype in dict.fromkeys(key[1] for key in outcomes):
        counts = Counter(outcome.verdict for key, outcome in outcomes.items() if key[1] == dtype)
        exportable = max(counts.total() - counts[judge.NOT_EXPORTABLE], 1)
        right = counts[judge.DEVICE], counts[judge.DEVICE] + counts[judge.HOST]
        cells = [*(counts[v] for v in judge.VERDICTS), *(f"{n / exportable:.1%}" for n in right)]
        print(f"| {dtype}", *cells, sep=" | ", end=" |\n")
    return not faults


def _probe() -> tuple[str, str]:
    module = vkd.load(vkd.export(torch.nn.ReLU(), (torch.ones(1),)))
    return str(module.device.name), str(module.target)


def main() -> None:
    parser = argparse.ArgumentParser("python -m conformance", description=__doc__)
    parser.add_argument("operators", nargs="*", default=["*"], help="patterns, such as 'linalg.*'")
    names = [dtypes.name(dtype) for dtype in dtypes.ON_DEVICE]
    parser.add_argument("--dtypes", nargs="+", choices=names, default=["float32", "int64", "bool"])
    small = [dtypes.name(d) for d in dtypes.ON_DEVICE if d.itemsize <= 2 and d is not torch.bool]
    parser.add_argument(
        "--small-dtypes",
        action="store_const",
        dest="dtypes",
        const=small,
        help=f"short for --dtypes {' '.join(small)}",
    )
    parser.add_argument("--samples", type=int, help="a fixed choice of so many per operator")
    parser.add_argument("--dynamic", action="store_true", help="export with every size dynamic")
    parser.add_argument("--results", type=Path, default=Path("build/conformance.jsonl"))
    parser.add_argument(
        "--again",
        action="append",
        default=[],
        choices=[*judge.VERDICTS, "all"],
        help="repeat the samples that had this verdict",
    )
    parser.add_argument("--jobs", type=int, default=os.cpu_count())
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    torch.set_num_threads(1)
    keys = list(_chosen(options))
    # In a child, since a driver does not survive a fork.
    with multiprocessing.get_context("fork").Pool(1) as pool:
        device, target = pool.apply(_probe)
    where = f"{device}, target {target}" + ", dynamic sizes" * options.dynamic
    print(where)
    options.results.parent.mkdir(parents=True, exist_ok=True)
    with options.results.open("a+") as results:
        known = _read(results, where)
        repeated = judge.VERDICTS if "all" in options.again else options.again
        left = [key for key in keys if key not in known or known[key].verdict in repeated]
        outcomes = run(
            _portions(left), judge.Setting(target, options.dynamic), max(options.jobs, 1)
        )
        for key, outcome in tqdm(outcomes, total=len(left), unit=" samples", disable=None):
            known[key] = outcome
            entry = {"where": where, "operator": key[0], "dtype": key[1], **asdict(outcome)}
            print(json.dumps(entry), file=results, flush=True)
    sys.exit(0 if report({key: known[key] for key in keys}) else 1)


if __name__ == "__main__":
    main()
