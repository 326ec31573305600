"""`python -m ingot convert`: turns files that only PyTorch can read into .ingot files."""

from __future__ import annotations

import argparse
import sys
from pathlib import Path

from ingot.errors import Error


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="python -m ingot")
    commands = parser.add_subparsers(dest="command", required=True)
    convert = commands.add_parser(
        "convert",
        help="convert a TorchScript file, or a .pt2 from an old PyTorch",
        description="Runs the model on examples and saves it as an .ingot file. Loading such a "
        "file can run code, so convert only files that you trust.",
    )
    convert.add_argument("model", type=Path)
    convert.add_argument("-o", "--output", type=Path, help="default: MODEL with the suffix .ingot")
    convert.add_argument(
        "--input",
        action="append",
        default=[],
        metavar="A.npy|NUMBER",
        help="each argument in turn; go round again for another example "
        "(default: the example saved in the file)",
    )
    convert.add_argument(
        "--dynamic",
        action="append",
        default=[],
        metavar="INPUT:AXIS=NAME:MIN:MAX",
        help="a size that may vary, as in wave:1=samples:400:80000; INPUT is a name or a position",
    )
    return parser


def main() -> int:
    arguments = _parser().parse_args()
    output = arguments.output or arguments.model.with_suffix(".ingot")
    try:
        from ingot.capturing.convert import convert

        if output.exists() and output.samefile(arguments.model):
            raise Error("the output would overwrite the model; choose another with -o")
        convert(arguments.model, arguments.input, arguments.dynamic).save(output)
    except (Error, OSError, ImportError) as error:
        sys.stderr.write(f"{arguments.model}: error: {error}\n")
        return 1
    sys.stdout.write(f"Wrote {output}\n")
    return 0


if __name__ == "__main__":
    sys.exit(main())
