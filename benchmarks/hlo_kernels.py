"""Counts the kernels of a compiled GPU program, and the bytes that they read and write."""

import dataclasses
import math
import re
from collections.abc import Iterator

_COMPUTATION_PATTERN = re.compile(r"^(ENTRY )?%(\S+) \(.*?\{\n(.*?)^\}", re.MULTILINE | re.DOTALL)
_INSTRUCTION_PATTERN = re.compile(
    r"^\s+(ROOT )?%(\S+) = (.*?) ([a-z][\w-]*)\((.*?)\)(, .*)?$", re.MULTILINE
)
_ARRAY_PATTERN = re.compile(r"\b(?:pred|[a-z]+(\d+)\w*)\[([\d,]*)\]")
_NON_KERNEL_OPCODES = {
    "parameter",
    "constant",
    "bitcast",
    "tuple",
    "get-tuple-element",
    "opt-barrier",
}


@dataclasses.dataclass(frozen=True)
class Instruction:
    """One line of HLO text. `attributes` is the unparsed text after the operands."""

    name: str
    shape: str
    opcode: str
    operands: tuple[str, ...]
    attributes: str

    def get_attribute(self, pattern: str) -> str:
        """Returns the first group of `pattern` in `attributes`, or "" if it does not match."""
        match = re.search(pattern, self.attributes)
        return match[1] if match else ""


@dataclasses.dataclass(frozen=True)
class Kernel:
    """One instruction that launches work, `launch_count` times in a run of the program."""

    instruction: Instruction
    byte_count: int
    launch_count: int


Computation = dict[str, Instruction]


def list_kernels(hlo_text: str) -> list[Kernel]:
    """Lists the kernels of `Compiled.as_text()`, with those of loop bodies.

    A kernel's bytes are its operands plus its results, so caches are ignored. An operand that is
    only indexed (the dataset, or a loop's stack of inputs) counts as the part that is read, and a
    library call's workspace does not count. A loop of unknown length counts as one iteration.
    """
    computations: dict[str, Computation] = {}
    entry = ""
    for is_entry, name, body in _COMPUTATION_PATTERN.findall(hlo_text):
        entry = name if is_entry else entry
        computations[name] = {
            key: Instruction(key, shape, opcode, tuple(re.findall(r"%([\w.-]+)", operands)), rest)
            for _, key, shape, opcode, operands, rest in _INSTRUCTION_PATTERN.findall(body)
        }

    def visit_computation(name: str, launch_count: int) -> Iterator[Kernel]:
        for instruction in computations[name].values():
            if instruction.opcode == "while":
                trip_count = instruction.get_attribute(r'"known_trip_count":\{"n":"(\d+)"')
                body_name = instruction.get_attribute(r"body=%([\w.-]+)")
                yield from visit_computation(body_name, launch_count * int(trip_count or 1))
            elif instruction.opcode == "call":
                yield from visit_computation(
                    instruction.get_attribute(r"to_apply=%([\w.-]+)"), launch_count
                )
            elif instruction.opcode not in _NON_KERNEL_OPCODES:
                fused = computations.get(instruction.get_attribute(r"calls=%([\w.-]+)"), {})
                byte_count = _count_bytes_moved(instruction, computations[name], fused)
                yield Kernel(instruction, byte_count, launch_count)

    return list(visit_computation(entry, 1))


def _get_array_sizes(shape: str) -> list[int]:
    """Returns the bytes of each array in an HLO shape, such as "(bf16[4,8]{1,0}, u8[16]{0})"."""
    return [
        math.prod(map(int, filter(None, dimensions.split(",")))) * int(bits or 8) // 8
        for bits, dimensions in _ARRAY_PATTERN.findall(shape)
    ]


def _count_bytes_moved(instruction: Instruction, parent: Computation, fused: Computation) -> int:
    result_sizes = _get_array_sizes(instruction.shape)
    if instruction.opcode == "custom-call" and re.search(r"[us]8\[\d+\]\S*\)$", instruction.shape):
        result_sizes.pop()  # The workspace.
    operand_bytes = sum(sum(_get_array_sizes(parent[name].shape)) for name in instruction.operands)
    parameters = (node for node in fused.values() if node.opcode == "parameter")
    unread_bytes = sum(
        max(sum(_get_array_sizes(parameter.shape)) - _count_bytes_read(parameter, fused), 0)
        for parameter in parameters
    )
    return sum(result_sizes) + operand_bytes - unread_bytes


def _count_bytes_read(array: Instruction, fused: Computation) -> int:
    """Returns the size of `array`, or that of its parts if every user in `fused` indexes it."""
    byte_count = 0
    for user in (node for node in fused.values() if array.name in node.operands):
        if user.opcode == "bitcast":
            byte_count += _count_bytes_read(user, fused)
        elif user.opcode in ("dynamic-slice", "gather") and user.operands[0] == array.name:
            byte_count += sum(_get_array_sizes(user.shape))
        else:
            return sum(_get_array_sizes(array.shape))
    return byte_count or sum(_get_array_sizes(array.shape))
