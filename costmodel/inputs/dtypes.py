"""Element types, in the spellings that frameworks and logs use."""

from __future__ import annotations

from schedules.errors import InputError, suggest

_TYPES: dict[str, tuple[int, tuple[str, ...]]] = {
    "fp8": (1, ("f8", "float8", "e4m3", "e5m2", "f8e4m3", "f8e5m2", "fp8_e4m3", "fp8_e5m2", "float8_e4m3",
                "float8_e4m3fn", "float8_e5m2")),
    "fp16": (2, ("f16", "float16", "half")),
    "bf16": (2, ("bfloat16",)),
    "fp32": (4, ("f32", "float32", "float", "single", "tf32")),
    "fp64": (8, ("f64", "float64", "double")),
    "bool": (1, ()),
    "int8": (1, ("i8", "char")),
    "uint8": (1, ("u8", "byte")),
    "int16": (2, ("i16", "short")),
    "uint16": (2, ("u16",)),
    "int32": (4, ("i32", "int")),
    "uint32": (4, ("u32",)),
    "int64": (8, ("i64", "long")),
    "uint64": (8, ("u64",)),
}  # fmt: skip
DTYPE_NAMES = {alias: name for name, (_, aliases) in _TYPES.items() for alias in (name, *aliases)}

DTYPES = tuple(_TYPES)


def dtype_name(dtype: object) -> str:
    """The usual name of an element type: `half`, `F16` and `torch.float16` are all `fp16`."""
    spelling = str(dtype).strip().lower().removeprefix("torch.")
    if spelling not in DTYPE_NAMES:
        raise InputError(f'"{dtype}" is not an element type. {suggest(spelling, DTYPES)}')
    return DTYPE_NAMES[spelling]


def dtype_itemsize(dtype: object) -> int:
    """Bytes in one element. Raises `InputError` for an unknown type."""
    return _TYPES[dtype_name(dtype)][0]
