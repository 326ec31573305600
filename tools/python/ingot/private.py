"""Every private name of PyTorch that Ingot uses. No other module mentions one.

A name that this PyTorch lacks does not stop the import. It is listed in MOVED, which a test reads,
and using it raises an error that names it.
"""

from __future__ import annotations

import contextlib
import functools
import importlib
import sys
import warnings
from collections.abc import Callable
from typing import Any
from unittest import mock

import torch

from .errors import CaptureError

OLDEST_TESTED, NEWEST_TESTED = (2, 9), (2, 16)
MOVED: list[str] = []


def _lacks(names: str) -> CaptureError:
    low, high = (".".join(map(str, version)) for version in (OLDEST_TESTED, NEWEST_TESTED))
    return CaptureError(
        f"PyTorch {torch.__version__} lacks {names}, which Ingot needs for this. Use PyTorch {low} "
        f"to {high}, or compile a .pt2 file from torch.export.save"
    )


def _find(*paths: str) -> Any:
    """The first of these that exists. A path is a module, a colon and attributes."""
    for path in paths:
        module, _, attributes = path.partition(":")
        with contextlib.suppress(ImportError, AttributeError):
            names = filter(None, attributes.split("."))
            return functools.reduce(getattr, names, importlib.import_module(module))
    MOVED.append(paths[0].replace(":", ".").rstrip("."))
    name = MOVED[-1]

    def refuse(*_: Any, **__: Any) -> Any:
        raise _lacks(name)

    return type("Moved", (), {"__new__": refuse})  # a class, so that isinstance() takes it


# Nested arguments.
pytree = _find("torch.utils._pytree")
broadcast_to_and_flatten = _find("torch.utils._pytree:_broadcast_to_and_flatten")

# The dispatcher.
DispatchKey = _find("torch._C:DispatchKey")
DispatchKeySet = _find("torch._C:DispatchKeySet")
TensorBase = _find("torch._C:TensorBase")
OperatorBase = _find("torch._ops:OperatorBase")
OpOverload = _find("torch._ops:OpOverload")
OpOverloadPacket = _find("torch._ops:OpOverloadPacket")
HigherOrderOperator = _find("torch._ops:HigherOrderOperator")
TorchDispatchMode = _find("torch.utils._python_dispatch:TorchDispatchMode")
without_function_modes = _find("torch._C:DisableTorchFunction")
without_dispatch_modes = _find("torch._C:_DisableTorchDispatch")
without_dispatch_stack = _find("torch.utils._python_dispatch:_disable_current_modes")
without_top_function_mode = _find("torch.overrides:_pop_mode_temporarily")
without_autograd_keys = _find("torch._C:_AutoDispatchBelowAutograd")
without_keys = _find("torch._C:_ExcludeDispatchKeyGuard")
has_kernel = _find("torch._C:_dispatch_has_kernel")
has_kernel_for_key = _find("torch._C:_dispatch_has_kernel_for_dispatch_key")
check = _find("torch:_check")
int4_product = _find("torch:ops.aten._weight_int4pack_mm_for_cpu")
tensor_methods = _find("torch._tensor")  # the module with those that are written in Python
module_call = _find("torch.nn:Module._call_impl")
_registry = _find("torch._library.simple_registry:singleton")
_find("torch:ops.aten.add.Tensor._schema")
_find("torch:ops.aten.add.Tensor._op_dk")
_find("torch._functorch.apis:vmap_impl")
_compiling = _find("torch.compiler:_is_compiling_flag", "torch.compiler:_compile_session_context")

MODULE_TABLES = ("_parameters", "_buffers", "_modules")
MODULE_HOOKS = ("_forward_hooks", "_forward_pre_hooks")
MOVED.extend(
    f"torch.nn.Module.{name}"
    for name in (*MODULE_TABLES, *MODULE_HOOKS)
    if name not in vars(torch.nn.Module())
)
_find("torch.nn:ModuleList._get_abs_string_index")
INDEXING_FUNCTION = "_get_abs_string_index"
CONTROL_FLOW_PACKAGE = "torch._higher_order_ops"
_ALWAYS_NEEDED = [*MOVED]

# TorchScript, which PyTorch is taking away piece by piece.
ScriptModule = _find("torch.jit._script:ScriptModule")
CompiledModule = _find("torch._C:ScriptModule")
ScriptFunction = _find("torch._C:ScriptFunction")
ScriptMethod = _find("torch._C:ScriptMethod")
ScriptObject = _find("torch._C:ScriptObject")
parse_schema = _find("torch._C:parse_schema")
members_of_compiled = _find("torch._C:_jit_debug_module_iterators")
_load_script = _find("torch.jit._serialization:load")


class DispatchMode(TorchDispatchMode):  # type: ignore[misc, valid-type]
    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        """Spares the import of Dynamo, which takes seconds, where PyTorch asks."""
        return False


def check_version() -> None:
    """Before a capture."""
    if _ALWAYS_NEEDED:
        raise _lacks(", ".join(_ALWAYS_NEEDED))
    version = tuple(int(part) for part in torch.__version__.split(".")[:2])
    if not OLDEST_TESTED <= version <= NEWEST_TESTED:
        low, high = (".".join(map(str, version)) for version in (OLDEST_TESTED, NEWEST_TESTED))
        warnings.warn(
            f"Ingot is tested with PyTorch {low} to {high}, and this is {torch.__version__}. "
            "Compare the compiled model with eager, as `ingot verify` does",
            stacklevel=4,
        )


def schema(operator: Any) -> Any:
    return operator._schema


def call_kernel(operator: Any, key: Any, *args: Any, **kwargs: Any) -> Any:
    return operator._op_dk(key, *args, **kwargs)


def fake_kernel(operator: Any) -> Any:
    return _registry.find(operator.name()).fake_impl.kernel


def as_if_compiling() -> contextlib.AbstractContextManager[Any]:
    """Makes torch.compiler.is_compiling() true."""
    if isinstance(_compiling, bool):
        return mock.patch("torch.compiler._is_compiling_flag", True)
    manager: contextlib.AbstractContextManager[Any] = _compiling()
    return manager


def replacing_vmap(vmap: Callable[..., Any]) -> contextlib.AbstractContextManager[Any]:
    return mock.patch("torch._functorch.apis.vmap_impl", vmap)


def has_imported_dynamo() -> bool:
    return "torch._dynamo" in sys.modules


def compiled_of(module: Any) -> Any:
    """The CompiledModule inside a ScriptModule."""
    return module._c


def script_method(module: Any, name: str) -> Any:
    return module._get_method(name)


def class_name(script_object: Any) -> str:
    return str(script_object._type().name())


def is_of_namespace(operator: Any, namespace: str) -> bool:
    """For an overload or a packet of them, and False for anything else."""
    return getattr(operator, "__module__", None) == f"torch._ops.{namespace}"


def load_script(path: str) -> Any:
    """torch.jit.load, whose public name went in PyTorch 2.16."""
    if isinstance(_load_script, type):
        raise CaptureError(
            f"PyTorch {torch.__version__} no longer reads TorchScript. Run `python -m ingot "
            "convert` once in an environment with `pip install 'torch<2.16'`; the .ingot file "
            "then compiles without PyTorch"
        )
    return _load_script(path, "cpu")


def set_exported_calls(program: Any, calls: Any) -> None:
    program._module_call_graph = calls


def set_exported_examples(program: Any, examples: Any) -> None:
    program._example_inputs = examples
