"""Turns .pt2 and .ingot files into samples for fuzz_archive: seed.py CORPUS MODEL..."""

import sys
import zipfile
from pathlib import Path


def main(corpus: str, *models: str) -> None:
    Path(corpus).mkdir(exist_ok=True)
    for model in models:
        with zipfile.ZipFile(model) as archive:
            members = [name.encode() + b"\n" + archive.read(name) for name in archive.namelist()]
        Path(corpus, Path(model).name).write_bytes(b"\n==member==\n".join([*members, b""]))


if __name__ == "__main__":
    main(*sys.argv[1:])
