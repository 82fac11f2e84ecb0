"""NumPy's element types in colld's terms."""

import functools
import hashlib
from typing import Any, NamedTuple

import numpy as np

from colld import _library

# By name, in the order of colld_type, which also covers the narrow floats of ml_dtypes.
_NAMES = "bool int8 uint8 int16 uint16 int32 uint32 int64 uint64 float8_e4m3fn float8_e5m2"
_NAMES += " float16 bfloat16 float32 float64"
_TYPES = {name: code for code, name in enumerate(_NAMES.split(), start=1)}
_PARTS_OF_COMPLEX = {"complex64": "float32", "complex128": "float64"}


class Elements(NamedTuple):
    """A complex number travels as two reals, and an element of a type that colld lacks as bytes."""

    type: int
    parts: int
    label: int = 0
    """Tells such a type from its parts, and from others like it."""
    is_opaque: bool = False
    has_gaps: bool = False
    """Some of a record's bytes are in no field. In a view they may be fields that it leaves out."""


def _describe(dtype: np.dtype[Any]) -> str:
    """The same for equal types, in every version of NumPy."""
    if dtype.subdtype:
        return f"{dtype.shape}{_describe(dtype.base)}"
    if dtype.names is None or dtype.fields is None:
        return f"{dtype.str}{dtype.name}"
    fields = [(name, dtype.fields[name][1], _describe(dtype[name])) for name in dtype.names]
    return f"{dtype.itemsize}{fields!a}"


def _has_gaps(dtype: np.dtype[Any]) -> bool:
    dtype = dtype.base
    if dtype.names is None or dtype.fields is None:
        return False
    covered = 0
    for field, offset, *_ in sorted(dtype.fields.values(), key=lambda entry: entry[1]):
        if offset > covered or _has_gaps(field):
            return True
        covered = max(covered, offset + field.itemsize)
    return covered < dtype.itemsize


def _find(dtype: np.dtype[Any]) -> Elements:
    if dtype.hasobject:
        raise TypeError("colld cannot send Python objects; pass an array of numbers or bytes")
    name = dtype.name if dtype.isnative else ""
    if name in _TYPES:
        return Elements(_TYPES[name], 1)
    digest = hashlib.sha256(_describe(dtype).encode()).digest()
    label = 1 + int.from_bytes(digest[:8]) % _library.LABEL_MAX
    if name in _PARTS_OF_COMPLEX:
        return Elements(_TYPES[_PARTS_OF_COMPLEX[name]] | label << 8, 2, label)
    return Elements(_TYPES["uint8"] | label << 8, dtype.itemsize, label, True, _has_gaps(dtype))


_remembered = functools.lru_cache(256)(_find)


def elements_of(dtype: np.dtype[Any]) -> Elements:
    # A record's fields can be renamed in place, so it makes no key.
    return _remembered(dtype) if dtype.names is None else _find(dtype)
