"""Tensors in .npy, .npz and safetensors files, named as FILE[:KEY][@DTYPE]. Nothing is ever unpickled.

An array is a read-only map of its file, and may be unaligned. Three kinds are copied into memory:
compressed members, data in the other byte order, and values that @DTYPE converts.
"""

from __future__ import annotations

import io
import json
import math
import mmap
import os
import re
import struct
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from tokenize import TokenError
from typing import Any, NamedTuple

import numpy as np
from numpy.lib import format as npy

from conformance.errors import UsageError, unknown_name
from conformance.references.formats import DTYPES, FORMATS, Array, DType

MOST_UNPACKED = 2**30  # bytes of one compressed member
_NPY_HEADER = 2**14  # NumPy refuses a longer one
_SAFETENSORS_HEADER = 10**8  # the format's own limit
_LISTED = 6
_SAFETENSORS_DTYPES = {
    "BOOL": "bool",
    "BF16": "bfloat16",
    "F8_E4M3": "float8_e4m3fn",
    "F8_E5M2": "float8_e5m2",
    **{f"F{bits}": f"float{bits}" for bits in (16, 32, 64)},
    **{f"I{bits}": f"int{bits}" for bits in (8, 16, 32, 64)},
    **{f"U{bits}": f"uint{bits}" for bits in (8, 16, 32, 64)},
}
# What np.save writes for the dtypes of ml_dtypes. NumPy drops the byte order of 'V2', and refuses 'f1'.
_BARE_BITS = re.compile(rb"""(?<=['"][<>|=])(?:V(?=[1248]['"])|f(?=1['"]))""")
_PICKLED = "is a pickle, as torch.save writes, and reading one can run code. Save it as safetensors or .npy"
_AGAIN = "Write or copy it again"


class _Unreadable(Exception):
    """What is the matter, as a sentence that lacks its subject and its full stop."""


class _Stored(NamedTuple):
    array: Array  # unsigned integers, if the dtype is not recorded
    has_dtype: bool = True


_Members = dict[str, Callable[[], _Stored]]


class Address(NamedTuple):
    path: Path
    key: str | None = None
    dtype: DType | None = None

    def __str__(self) -> str:
        return f"{self.path}:{self.key}" if self.key else str(self.path)


def address_of(text: str) -> Address:
    """The longest start that names a file is the file, so both files and keys may hold ':' and '@'."""
    rest, at, suffix = text.rpartition("@")
    if at and suffix in DTYPES and not os.path.exists(text):
        return address_of(rest)._replace(dtype=DTYPES[suffix])
    for end in reversed([*(found.start() for found in re.finditer(":", text)), len(text)]):
        if os.path.exists(path := os.path.expanduser(text[:end])):
            return Address(Path(path), text[end + 1 :] or None)
    if at and os.path.isfile(rest):
        raise unknown_name("dtype", suffix, DTYPES)
    raise UsageError(f"There is no file {text!r}.")


def open_tensor(text: str, dtype: DType | None = None) -> Array:
    """The one tensor that `text` names. `dtype` is for a file that holds only its bits: see `_typed`."""
    address = address_of(text)
    with _reading(address.path):
        members = _contents(address.path)
        key = _chosen(address, members)
    with _reading(address := address._replace(key=key)):
        return _typed(address, *members[key](), dtype)


def floats_as_wide_as(dtype: DType) -> list[str]:
    return sorted(each.name for each in FORMATS if each.itemsize == dtype.itemsize)


def may_be_bits(dtype: DType) -> bool:
    """Programs that lack bfloat16 or float8 dump them as integers of the same width."""
    return dtype.kind in "iu" and dtype.itemsize <= 2


def converted(array: Array, dtype: DType) -> Array | None:
    """None if any value would change."""
    with np.errstate(all="ignore"):
        new = array.astype(dtype)
        return new if not ((new != array) & (array == array)).any() else None


def _typed(address: Address, array: Array, has_dtype: bool, default: DType | None) -> Array:
    """A dtype as wide as the file's says what its bits stand for. @DTYPE of another width converts."""
    if not array.dtype.isnative:
        array = array.astype(array.dtype.newbyteorder())
    dtype = address.dtype
    if dtype is not None and dtype.itemsize == array.itemsize and array.dtype not in FORMATS:
        return array.view(dtype)
    is_open = not has_dtype or (may_be_bits(array.dtype) and (dtype is None or dtype in FORMATS))
    if is_open and default is not None and default.itemsize == array.itemsize:
        array = array.view(default)
    elif not has_dtype:
        choices = " or ".join(f"{address}@{name}" for name in floats_as_wide_as(array.dtype))
        raise _Unreadable(
            f"does not record its dtype, only that each value has {8 * array.itemsize} bits. "
            f"Give it, as in {choices}"
        )
    if dtype is None or dtype == array.dtype:
        return array
    is_alike = {dtype, array.dtype} <= FORMATS.keys() or {dtype.kind, array.dtype.kind} <= {"i", "u"}
    if dtype.itemsize == array.itemsize or not is_alike:
        raise _Unreadable(
            f"holds {array.dtype}, not {dtype}. '@' is for a dtype's bits, or its values in another width"
        )
    if (new := converted(array, dtype)) is None:
        raise _Unreadable(f"holds {array.dtype} values that are not {dtype} values. Leave out '@{dtype}'")
    return new


@contextmanager
def _reading(name: object) -> Iterator[None]:
    try:
        yield
    except UsageError:  # which is a ValueError
        raise
    except _Unreadable as reason:
        raise UsageError(f"{name} {reason}.") from None
    except OSError as error:
        raise UsageError(f"Cannot read {name}: {error.strerror or error}.") from None
    except KeyError as error:
        raise UsageError(f"{name} is damaged: its header lacks {error}. {_AGAIN}.") from None
    except (
        IndexError,
        zipfile.BadZipFile,
        zlib.error,
        struct.error,
        TokenError,
        AttributeError,
        EOFError,
        OverflowError,
        RuntimeError,
        SyntaxError,
        TypeError,
        ValueError,
    ) as error:
        reason_text = ascii(str(error).partition("\n")[0][:100])
        raise UsageError(f"{name} is damaged: {reason_text}. {_AGAIN}.") from None


def _chosen(address: Address, members: _Members) -> str:
    key = address.key
    if not members:
        raise _Unreadable("holds no tensors")
    if key is None:
        first, *others = members
        if others:
            listed = ", ".join([*map(repr, list(members)[:_LISTED]), *["..."] * (len(members) > _LISTED)])
            raise _Unreadable(f"holds {len(members)} tensors ({listed}). Name one, as in {address}:{first}")
        return first
    if key in members:
        return key
    if list(members) == [""]:
        raise _Unreadable(f"holds one array, which has no key. Leave out {':' + key!r}")
    rest, _, suffix = key.rpartition("@")
    if rest in members:
        raise unknown_name("dtype", suffix, DTYPES)
    raise unknown_name(f"tensor in {address.path}", key, members)


def _contents(path: Path) -> _Members:
    """A file is known by its first bytes, whatever its name."""
    if path.is_dir():
        raise _Unreadable("is a folder. Name a .npy, .npz or safetensors file in it")
    if not path.is_file():
        raise _Unreadable("is a pipe or a device, which cannot be mapped. Save it as a file first")
    if not path.stat().st_size:
        raise _Unreadable(f"is empty. {_AGAIN}")
    with path.open("rb") as file:
        content = memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))
    start = bytes(content[:64])
    if npy.MAGIC_PREFIX.startswith(start[:6]):
        return {"": partial(_npy, content)}
    if start[8:9] == b"{" and int.from_bytes(start[:8], "little") < 2**56:
        return _safetensors(content)
    if start.startswith((b"PK\3\4", b"PK\5\6")):
        return _npz(path, content)
    if start.startswith(b"version https://git-lfs"):
        raise _Unreadable("is a Git LFS pointer, not the data. Fetch the data with 'git lfs pull'")
    if re.match(rb"\x80[\2-\5][\x8a\x95c(\]}]", start):  # a protocol, and an opcode that can come first
        raise _Unreadable(_PICKLED)
    raise _Unreadable("is not a .npy, .npz or safetensors file. Save it as one of those")


def _check_length(claimed: int, held: int, what: str) -> None:
    if claimed > held:
        raise _Unreadable(
            f"is truncated, or its header is wrong: {what} needs {claimed:,} bytes, and there are {held:,}. "
            + _AGAIN
        )
    if claimed < held:  # the header may name too narrow a dtype, and then every value would be misread
        raise _Unreadable(
            f"holds more than its header says: {what} needs {claimed:,} bytes, and there are {held:,}. "
            "Write one array, with its true shape and dtype"
        )


def _array(data: memoryview, shape: tuple[int, ...], dtype: DType, what: str, fortran: bool = False) -> Array:
    if not all(type(extent) is int and extent >= 0 for extent in shape):
        raise ValueError(f"{shape} is not a shape")
    _check_length(math.prod(shape) * dtype.itemsize, len(data), f"{what} {shape}")
    return np.frombuffer(data, dtype).reshape(shape, order="F" if fortran else "C")


def _npy(content: memoryview) -> _Stored:
    start = bytes(content[:_NPY_HEADER])
    if len(content) < _NPY_HEADER and b"\n" not in start[10:]:
        raise _Unreadable(f"is truncated: it ends inside its header. {_AGAIN}")
    end = start.find(b"}", 10) + 1
    text, bare = _BARE_BITS.subn(b"u", start[:end])
    header = io.BytesIO(text + start[end:])
    # Version 3 differs from 2 only in how the names of fields are encoded.
    read = npy.read_array_header_1_0 if npy.read_magic(header)[0] == 1 else npy.read_array_header_2_0
    shape, fortran, dtype = read(header)
    if dtype.hasobject:
        raise _Unreadable("holds Python objects, which are never unpickled. Save an array of numbers")
    if dtype.kind not in "biufc":
        raise _Unreadable(f"has dtype {dtype}. Save a plain array of numbers")
    what = f"{8 * dtype.itemsize}-bit" if bare else dtype.name
    return _Stored(_array(content[header.tell() :], shape, dtype, what, fortran), not bare)


def _npz(path: Path, content: memoryview) -> _Members:
    if not zipfile.is_zipfile(path):
        raise _Unreadable(f"is truncated: the list of members at its end is missing. {_AGAIN}")
    with zipfile.ZipFile(path) as archive:
        entries = archive.infolist()
    if any(entry.filename.endswith("data.pkl") for entry in entries):
        raise _Unreadable(_PICKLED)
    return {
        entry.filename.removesuffix(".npy"): partial(_npz_member, path, content, entry)
        for entry in entries
        if entry.filename.endswith(".npy")
    }


def _npz_member(path: Path, content: memoryview, entry: zipfile.ZipInfo) -> _Stored:
    if entry.compress_type == zipfile.ZIP_STORED:
        # The data follow a header of 30 bytes, which ends with the lengths of two more fields.
        start = entry.header_offset + 30 + sum(struct.unpack_from("<HH", content, entry.header_offset + 26))
        return _npy(content[start : start + entry.file_size])
    if entry.file_size > MOST_UNPACKED:
        raise _Unreadable(
            f"is compressed, and unpacks to {entry.file_size:,} bytes; the limit is {MOST_UNPACKED // 2**30} "
            "GiB. Unzip it, or save it with np.savez, which can be mapped at any size"
        )
    with zipfile.ZipFile(path) as archive, archive.open(entry) as member:
        unpacked = bytearray()
        while piece := member.read(2**20):  # one read would hold the whole of it twice
            unpacked += piece
    return _npy(memoryview(unpacked).toreadonly())


def _safetensors(content: memoryview) -> _Members:
    """The safetensors library would copy each tensor, and has no float8 for NumPy."""
    length = int.from_bytes(content[:8], "little")
    _check_length(length, min(length, len(content) - 8), "the header itself")
    if length > _SAFETENSORS_HEADER:
        raise ValueError(f"a header of {length:,} bytes")
    entries, data = json.loads(bytes(content[8 : 8 + length])), content[8 + length :]
    entries.pop("__metadata__", None)
    end = 0
    for (start, stop), key in sorted((entry["data_offsets"], key) for key, entry in entries.items()):
        # The format forbids gaps and overlaps. A shifted tensor would look wrong.
        if not end == start <= stop:
            raise ValueError(f"{key} is said to lie from byte {start} to {stop}, but must start at {end}")
        end = stop
    _check_length(end, len(data), "the data that it lists")
    return {key: partial(_safetensors_member, data, entries[key]) for key in sorted(entries)}


def _safetensors_member(data: memoryview, entry: dict[str, Any]) -> _Stored:
    if entry["dtype"] not in _SAFETENSORS_DTYPES:
        raise _Unreadable(f"has dtype {entry['dtype']!r}. Convert it to one of {', '.join(DTYPES)}")
    dtype, (start, end) = DTYPES[_SAFETENSORS_DTYPES[entry["dtype"]]], entry["data_offsets"]
    return _Stored(_array(data[start:end], tuple(entry["shape"]), dtype, dtype.name))
