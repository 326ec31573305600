"""Times peers against each other: on one core, in turn, so that all meet the same noise."""

import json
import os
import statistics
import subprocess
import sys
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from peers import HERE, PEERS


class PeerError(Exception):
    pass


class Worker:
    """The near end of worker.py. A process that died is replaced at the next request."""

    def __init__(self, name: str, cache: Path, target: str) -> None:
        environment = PEERS[name].environment
        own = cache.parent / environment / "bin" / "python" if environment else None
        self.python = own if own and own.exists() else Path(sys.executable)
        self.arguments = [name, str(cache), target]
        self.log = cache / f"{name}.log"
        self.log.write_text("")
        self.process: subprocess.Popen[str] | None = None

    def start(self) -> subprocess.Popen[str]:
        path = f"{self.python.parent}{os.pathsep}{os.environ['PATH']}"
        with self.log.open("a") as log:
            return subprocess.Popen(
                [self.python, HERE / "worker.py", *self.arguments],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                text=True,
                env=os.environ | {"PATH": path, "OMP_NUM_THREADS": "1", "MKL_NUM_THREADS": "1"},
            )

    def ask(self, *request: str) -> Any:
        process = self.process = self.process or self.start()
        assert process.stdin and process.stdout
        print(json.dumps(request), file=process.stdin, flush=True)
        if not (line := process.stdout.readline()):
            self.process = None
            raise PeerError(f"crashed with status {process.wait()}")
        answer = json.loads(line)
        if "error" in answer:
            raise PeerError(answer["error"])
        return answer["value"]

    def close(self) -> None:
        if self.process:
            self.process.communicate()


@dataclass
class Results:
    target: str
    rounds: int
    versions: dict[str, str] = field(default_factory=dict)  # of the peers that are installed
    seconds: dict[str, dict[str, float]] = field(default_factory=dict)  # by case, then peer
    notes: dict[str, dict[str, str]] = field(default_factory=dict)


def run_case(case: str, workers: dict[str, Worker], results: Results) -> None:
    samples: dict[str, list[float]] = {}
    notes = results.notes[case] = {}
    for name, worker in workers.items():
        try:
            if remark := worker.ask("load", case):
                notes[name] = remark
            samples[name] = []
        except PeerError as error:
            notes[name] = str(error)
    for _ in range(results.rounds):
        for name, taken in samples.items():
            taken.append(workers[name].ask("sample"))
    results.seconds[case] = {name: statistics.median(s) for name, s in samples.items() if s}
    times = [f"{name} {1000 * seconds:.3g} ms" for name, seconds in results.seconds[case].items()]
    print(f"{case}: {', '.join(times) or 'not timed'}", file=sys.stderr)
    for name, reason in notes.items():
        print(f"    {name}: {reason}", file=sys.stderr)


def race(cases: list[str], peers: list[str], cache: Path, target: str, rounds: int) -> Results:
    """With no rounds, only converts and checks, which fills the cache."""
    cache.mkdir(parents=True, exist_ok=True)
    if rounds:
        os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})  # the workers inherit it
    results = Results(target, rounds)
    workers = {name: Worker(name, cache, target) for name in peers}
    try:
        for name, worker in workers.items():
            try:
                results.versions[name] = worker.ask("version")
            except PeerError as error:
                print(f"skipping {name}: {error}", file=sys.stderr)
        for case in cases:
            run_case(case, {name: workers[name] for name in results.versions}, results)
    finally:
        for worker in workers.values():
            worker.close()
    return results
