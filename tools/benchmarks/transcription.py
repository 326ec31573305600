"""examples/transcribe from a WAV to its text, beside whisper.cpp."""

import os
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import whisper_cpp
from peers import ingot_version
from pretrained_models import SENTENCES, save_spoken
from report import cpu_name, markdown_table
from support import ROOT

EXAMPLE = ROOT / "examples" / "transcribe"

Transcribe = Callable[[Path], str]


def run_program(program: Path, threads: int, wav: Path) -> str:
    return subprocess.check_output([program, "-t", str(threads), wav], text=True).strip()


def build(exported: Path, folder: Path, target: str, *options: str) -> Path:
    places = f"EXPORTED={exported}", f"OUT={folder}", f"PYTHON={sys.executable}"
    command = ["make", "-s", "-C", str(EXAMPLE), *places, f"TARGET={target}", *options]
    subprocess.run(command, check=True, stdout=sys.stderr)
    return folder / "transcribe"


def peer_file(cache: Path, precision: str) -> Path:
    path, draft = cache / f"{precision}.bin", cache / "partial.bin"
    if not path.exists():
        sys.path.append(str(EXAMPLE))
        from export_whisper import Transcriber, token_bytes

        model = Transcriber("openai/whisper-tiny", None)
        whisper_cpp.convert(model.whisper, model.bank, token_bytes(model), precision, draft)
        draft.rename(path)
    return path


def transcription(folder: Path, target: str) -> str:
    """The Whisper example, from a WAV to text, against whisper.cpp."""
    cache = Path(os.environ["INGOT_CACHE"], "benchmarks", "transcribe")
    exported = cache / ingot_version()
    programs = {
        "Ingot, float32": build(exported, folder / "float", target, "MODEL_FLAGS="),
        "Ingot, 8 bits": build(exported, folder / "narrow", target),
    }
    files = dict(programs)
    if version := whisper_cpp.version():
        files |= {f"whisper.cpp, {p}": peer_file(cache, p) for p in whisper_cpp.FILE_TYPES}
    clips = [save_spoken(text, folder / f"{i}.wav") for i, text in enumerate(SENTENCES)]

    texts: dict[str, list[str]] = {title: [] for title in files}
    seconds: dict[str, list[float]] = {title: [] for title in files}
    for threads in 1, 2:
        runners: dict[str, Transcribe] = {
            title: partial(run_program, path, threads)
            if title in programs
            else whisper_cpp.load(path, threads)
            for title, path in files.items()
        }
        taken: dict[str, list[float]] = {title: [] for title in files}
        for clip in clips:
            for title, run in runners.items():
                start = time.perf_counter()
                texts[title].append(run(clip))
                taken[title].append(time.perf_counter() - start)
        for title in files:
            seconds[title].append(statistics.median(taken[title]))

    rows = []
    for title, path in files.items():
        same = sum(x == y for x, y in zip(texts[title], texts["Ingot, float32"]))
        times = [f"{1e3 * s:.0f}" for s in seconds[title]]
        rows.append(
            [title, f"{path.stat().st_size / 1e6:.1f}", *times, f"{same} of {2 * len(clips)}"]
        )
    header = [
        "whisper-tiny",
        "Size, MB",
        "One thread, ms",
        "Two threads, ms",
        "Texts as in float32",
    ]
    peer = f" pywhispercpp {version}." if version else ""
    method = f"{cpu_name()}, median over {len(clips)} sentences, in turns.{peer}"
    return f"{markdown_table(header, rows)}\n{method}\n"
