"""Measures Ingot, alone and beside other runtimes, and prints Markdown tables.

  tools/benchmark peers                         the reference models, against every installed peer
  tools/benchmark peers others operators        the other groups of cases
  tools/benchmark peers resnet18 --peers ingot onnxruntime
  tools/benchmark layers [vocoders] [topk_5]    single layers, against eager and ONNX Runtime
  tools/benchmark threads | memory | compile-time | arm-loops | cortex-m | speech | streaming
  tools/benchmark decoders                      SmolLM2's decoding and prefill, beside llama.cpp
  tools/benchmark transcribe                    the Whisper example, against whisper.cpp
  tools/benchmark tflite FILE...                instructions and RAM on the Cortex-M4 and M55
  tools/benchmark divergence                    what 4 and 8 bits cost a language model

Converted models and each peer's log are kept in ~/.cache/ingot/benchmarks.
`tools/setup --peers` installs the peers that the tests do not need.
"""

import argparse
import os
import shutil
import tempfile
from pathlib import Path

import torch

from arm_loops import arm_loops
from cases import CASES, GROUPS
from decoders import decoders
from divergence import divergence
from layer_cases import LAYER_GROUPS, LAYERS
from layers import layers
from microcontrollers import microcontrollers
from peers import PEERS
from race import race
from report import MANUAL, race_table, write_chart, write_section
from scaling import compile_time, memory, threads
from speech_models import speech_models
from streaming import streaming
from tflite_models import tflite_models
from transcription import transcription

CACHE = Path(os.environ["INGOT_CACHE"], "benchmarks")
ALONE = {
    "threads": threads,
    "memory": memory,
    "compile-time": compile_time,
    "arm-loops": arm_loops,
    "cortex-m": microcontrollers,
    "speech": speech_models,
    "transcribe": transcription,
    "streaming": streaming,
    "decoders": decoders,
    "divergence": divergence,
}
PAGES = {"tflite": "tflite.md", "divergence": "quantization.md"}
MODEL_PEERS = ["ingot", "onnxruntime", "openvino", "mnn", "aotinductor", "executorch", "eager"]
OPERATOR_PEERS = ["ingot", "xnnpack", "executorch", "onnxruntime", "peak"]


def parse_arguments() -> argparse.Namespace:
    shared = argparse.ArgumentParser(add_help=False)
    shared.add_argument("--target", default="native", help="for Ingot and the FMA peak")
    shared.add_argument("--manual", metavar="SECTION", help="also write it to the manual")
    parser = argparse.ArgumentParser(
        "tools/benchmark", description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    commands = parser.add_subparsers(dest="command", required=True)
    for name, benchmark in ALONE.items():
        commands.add_parser(name, parents=[shared], help=benchmark.__doc__)
    peers = commands.add_parser("peers", parents=[shared], help="Ingot beside other runtimes.")
    peers.add_argument("cases", nargs="*", help=f"any of: {', '.join([*GROUPS, *CASES])}")
    peers.add_argument("--peers", nargs="+", choices=list(PEERS))
    peers.add_argument("--rounds", type=int, default=21, help="0 only converts and checks")
    peers.add_argument("--fresh", action="store_true", help="convert the cases again")
    peers.add_argument("--chart", type=Path, metavar="FILE", help="write an SVG or PNG chart")
    single = commands.add_parser("layers", parents=[shared], help="Single layers beside others'.")
    single.add_argument("layers", nargs="*", help=f"any of: {', '.join([*LAYER_GROUPS, *LAYERS])}")
    single.add_argument("--fresh", action="store_true", help="convert the layers again")
    tflite = commands.add_parser(
        "tflite", parents=[shared], help="Files on emulated Cortex-M cores."
    )
    tflite.add_argument("files", nargs="+", type=Path)
    tflite.add_argument(
        "--ram-share", type=float, help="set --ram-limit to this share of TFLM's RAM, such as 0.6"
    )
    tflite.add_argument(
        "--flags", default="", help="for the compiler, as --flags='--optimize size'"
    )
    arguments = parser.parse_args()
    if unknown := set(getattr(arguments, "layers", [])) - {*LAYER_GROUPS, *LAYERS}:
        single.error(f"no such layer: {', '.join(sorted(unknown))}")
    if unknown := set(getattr(arguments, "cases", [])) - {*GROUPS, *CASES}:
        peers.error(f"no such case: {', '.join(sorted(unknown))}")
    return arguments


def against_peers(arguments: argparse.Namespace) -> str:
    cases = [case for name in arguments.cases or ["reference"] for case in GROUPS.get(name, [name])]
    usual = OPERATOR_PEERS if set(cases) <= set(GROUPS["operators"]) else MODEL_PEERS
    for case in cases if arguments.fresh else []:
        shutil.rmtree(CACHE / case, ignore_errors=True)
    results = race(cases, arguments.peers or usual, CACHE, arguments.target, arguments.rounds)
    if arguments.chart:
        write_chart(results, arguments.chart)
    return race_table(results)


def single_layers(arguments: argparse.Namespace) -> str:
    names = [one for name in arguments.layers or LAYERS for one in LAYER_GROUPS.get(name, [name])]
    for name in names if arguments.fresh else []:
        shutil.rmtree(CACHE / "layers" / name, ignore_errors=True)
    return layers(names, CACHE / "layers", arguments.target)


def main() -> None:
    arguments = parse_arguments()
    torch.set_grad_enabled(False)
    if arguments.command == "peers":
        text = against_peers(arguments)
    elif arguments.command == "layers":
        text = single_layers(arguments)
    elif arguments.command == "tflite":
        text = tflite_models(arguments.files, arguments.flags.split(), arguments.ram_share)
    else:
        with tempfile.TemporaryDirectory() as folder:
            text = ALONE[arguments.command](Path(folder), arguments.target)
    print(text, end="")
    if arguments.manual:
        page = MANUAL.with_name(PAGES.get(arguments.command, MANUAL.name))
        write_section(page, arguments.manual, text)


if __name__ == "__main__":
    main()
