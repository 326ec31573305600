"""What was written for the first shared objects still works."""

import platform
import shutil
import sys

import pytest

from c_programs import COMPATIBILITY, STREAM
from support import run, run_ingot

HERE = COMPATIBILITY / "shared"


@pytest.mark.skipif(platform.machine() != "x86_64", reason="the stored object is for x86-64")
def test_a_stored_folder_loads():
    assert run(sys.executable, HERE / "service.py", HERE / "stored").stdout == "refused\n"


def test_old_programs_use_a_new_object(tmp_path):
    run_ingot("compile", STREAM, "-o", tmp_path, "--emit", "shared")
    assert run(sys.executable, HERE / "service.py", tmp_path).stdout == "refused\n"
    shutil.copy(HERE / "stored" / "stream.header", tmp_path / "stream.h")
    linked = ["-I.", "-L.", "-lstream", "-ldl", f"-Wl,-rpath,{tmp_path}"]
    run("cc", HERE / "plugin.c", *linked, "-o", "plugin", cwd=tmp_path)
    assert run(tmp_path / "plugin").stdout == "10 16.5\n"
