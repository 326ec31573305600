"""Calls a model that lives in an `ingot serve` process. tools/ingot/serve.c has the protocol."""

import contextlib
import ctypes
import json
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


def stop(process: "subprocess.Popen[bytes]", log: IO[bytes]) -> None:
    """The server leaves when its input ends, unless it is in the middle of something long."""
    with contextlib.suppress(OSError, ValueError):
        try:
            process.communicate(timeout=2)
        except subprocess.TimeoutExpired:
            process.kill()
            process.wait()
    log.close()


class Served:
    def __init__(self, command: list[str]) -> None:
        self.log = tempfile.TemporaryFile()
        pipe = subprocess.PIPE
        # In a session of its own, so that Ctrl-C between calls does not take the library with it.
        self.process = subprocess.Popen(
            command, stdin=pipe, stdout=pipe, stderr=self.log, start_new_session=True
        )
        self.requests: Any = self.process.stdin
        self.answers: Any = self.process.stdout
        self.stop = weakref.finalize(self, stop, self.process, self.log)

    def first_line(self) -> bytes:
        """The report. What comes before it, such as --dump-after's text, is shown."""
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
        except KeyboardInterrupt:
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

    def reset(self) -> None:
        with self.exchange():
            self.ask({"reset": True})

    def close(self) -> None:
        self.stop()
