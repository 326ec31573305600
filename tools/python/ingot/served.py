"""Calls a model that lives in an `ingot serve` process. tools/ingot/serve.c has the protocol."""

import contextlib
import ctypes
import json
import os
import shutil
import signal
import subprocess
import tempfile
import weakref
from collections.abc import Iterator, Sequence
from typing import IO, Any

from ingot.errors import RunError
from ingot.library import Signature
from ingot.tensors import Family


def memory_of(family: Family, value: Any) -> Any:
    return (ctypes.c_char * value.nbytes).from_address(family.address(value))


def kill(process: "subprocess.Popen[bytes]") -> None:
    """Ends the server with whatever it has started, such as an emulator."""
    if process.returncode is None:
        os.killpg(process.pid, signal.SIGKILL)
        process.wait()


def stop(process: "subprocess.Popen[bytes]", log: IO[bytes], scratch: str) -> None:
    """The server leaves when its input ends, unless it is in the middle of something long."""
    with contextlib.suppress(OSError, ValueError):
        try:
            process.communicate(timeout=2)
        except subprocess.TimeoutExpired:
            kill(process)
    log.close()
    if "INGOT_KEEP_FILES" not in os.environ:
        shutil.rmtree(scratch, ignore_errors=True)


class Served:
    def __init__(self, command: list[str]) -> None:
        self.log = tempfile.TemporaryFile()
        pipe = subprocess.PIPE
        scratch = tempfile.mkdtemp(prefix="ingot-")  # which a killed server cannot clear itself
        env = os.environ | {"TMPDIR": scratch}
        # In a session of its own, so that Ctrl-C between calls does not take the library with it.
        self.process = subprocess.Popen(
            command, stdin=pipe, stdout=pipe, stderr=self.log, start_new_session=True, env=env
        )
        self.requests: Any = self.process.stdin
        self.answers: Any = self.process.stdout
        self.stop = weakref.finalize(self, stop, self.process, self.log, scratch)

    def first_line(self) -> bytes:
        """The report. What comes before it, such as --dump-after's text, is shown."""
        with self.exchange():
            while (line := self.answers.readline()) and not line.startswith(b'{"format"'):
                print(line.decode(errors="replace"), end="")
        return bytes(line)

    def log_text(self) -> str:
        self.log.seek(0)
        return self.log.read().decode(errors="replace")

    def last_words(self) -> str:
        status = self.process.wait()
        words = self.log_text().strip()
        self.close()
        return words if status > 0 else f"{words}\ningot ended with signal {-status}".strip()

    @contextlib.contextmanager
    def exchange(self) -> Iterator[None]:
        """An interrupt would leave the two sides out of step, so it ends the server."""
        if not self.stop.alive:
            raise RunError("the library is closed")
        try:
            yield
        except (BrokenPipeError, EOFError):
            raise RunError(self.last_words()) from None
        except RunError:
            raise
        except BaseException:  # Ctrl-C, or what another signal's handler raises
            kill(self.process)
            self.close()
            raise

    def ask(self, request: dict[str, Any], buffers: Sequence[Any] = ()) -> Any:
        self.requests.write(json.dumps(request).encode() + b"\n")
        self.requests.writelines(buffers)
        self.requests.flush()
        if not (line := self.answers.readline()):
            raise EOFError
        answer = json.loads(line)
        if "error" in answer:
            raise RunError(answer["error"])
        return answer

    def call(self, signature: Signature, family: Family, inputs: Sequence[Any]) -> list[Any]:
        shapes = [[*value.shape, *port.pair] for value, port in zip(inputs, signature.inputs)]
        with self.exchange():
            buffers = [memory_of(family, value) for value in inputs]
            answer = self.ask({"entry": signature.number, "shapes": shapes}, buffers)
            outputs = [
                family.empty(shape[: port.rank], port)
                for shape, port in zip(answer["shapes"], signature.outputs)
            ]
            for value in (*outputs, *(inputs[k] for k in signature.written)):
                if self.answers.readinto(memory_of(family, value)) != value.nbytes:
                    raise EOFError
        return outputs

    def call_again(self, signature: Signature, inputs: Sequence[Any]) -> list[Any] | None:
        return None

    def reset(self) -> None:
        with self.exchange():
            self.ask({"reset": True})

    def seed(self, number: int) -> None:
        with self.exchange():
            self.ask({"seed": str(number)})

    def close(self) -> None:
        self.stop()
