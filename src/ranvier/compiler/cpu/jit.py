"""From LLVM IR to object code, and from object code to callable addresses."""

from __future__ import annotations

import ctypes
import functools
import re
import sys
from collections.abc import Iterable
from typing import Any

from llvmlite import binding as llvm

from ranvier.compiler.cpu.language import Function
from ranvier.compiler.cpu.target import Target

# LLVM must not narrow the vectors that a kernel asks for, nor call a stack probe that nothing provides.
_ATTRIBUTES = 'nounwind "no-builtins" "no-stack-arg-probe" "min-legal-vector-width"="512" "prefer-vector-width"="512"'

# All that generated code may call. LLVM would turn any other symbol into a call to address 0.
_C_FUNCTIONS = ("exp", "log", "sin", "cos", "tanh", "erf", "pow", "powf", "fmod", "fmodf")


def module_text(functions: Iterable[Function]) -> str:
    functions = list(functions)
    defined = {function.name for function in functions}
    declarations = {line for function in functions for line in function.declarations}
    outside = sorted(line for line in declarations if re.findall(r"@([^(]+)", line)[0] not in defined)
    return "\n".join([*outside, *(function.text() for function in functions), f"attributes #0 = {{ {_ATTRIBUTES} }}"])


@functools.cache
def _initialize() -> None:
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    library = ctypes.CDLL("ucrtbase" if sys.platform == "win32" else None)
    for name in _C_FUNCTIONS:
        llvm.add_symbol(name, ctypes.cast(getattr(library, name), ctypes.c_void_p).value)


def _machine(target: Target) -> Any:
    _initialize()
    # ELF everywhere but macOS: it is the format that LLVM's loader knows best.
    triple = target.triple + "-elf" * ("windows" in target.triple)
    return llvm.Target.from_triple(triple).create_target_machine(
        target.cpu, ",".join(target.features), opt=2, reloc="pic", codemodel="small"
    )


def object_code(text: str, target: Target, assembly: bool = False) -> Any:
    """The module `text` as the bytes of an object file, or as assembly text."""
    machine = _machine(target)
    # A context of its own gives all memory back. The module must be closed before it, so neither is left to `gc`.
    with llvm.create_context() as context, llvm.parse_assembly(text, context) as module:
        module.triple, module.data_layout = machine.triple, str(machine.target_data)
        module.verify()
        # The kernel language has already vectorised, hoisted and shared; more passes would only cost time.
        options = llvm.create_pipeline_tuning_options(speed_level=0)
        with llvm.create_pass_builder(machine, options) as builder, llvm.create_new_module_pass_manager() as passes:
            passes.add_sroa_pass()
            passes.add_simplify_cfg_pass()
            passes.run(module, builder)
        # Loop strength reduction would more than double the time, to keep more pointers than there are registers.
        # The switch is the whole process's, so it is put back for other users of LLVM.
        llvm.set_option("ranvier", "-disable-lsr")
        try:
            return machine.emit_assembly(module) if assembly else machine.emit_object(module)
        finally:
            llvm.set_option("ranvier", "-disable-lsr=false")


class Library:
    """Object code loaded into this process. It is freed with this object."""

    def __init__(self, code: bytes, target: Target) -> None:
        machine = _machine(target)
        empty = llvm.parse_assembly("")
        empty.triple = machine.triple
        self._engine = llvm.create_mcjit_compiler(empty, machine)
        self._engine.add_object_file(llvm.ObjectFileRef.from_data(code))
        self._engine.finalize_object()

    def address(self, name: str) -> int:
        return int(self._engine.get_function_address(name))
