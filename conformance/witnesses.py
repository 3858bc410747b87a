"""A witness file: the bits of a sample, and what was found with it. It is an .npz with no pickle in it."""

from __future__ import annotations

import hashlib
import io
import json
import zipfile
import zlib
from pathlib import Path
from typing import NamedTuple

import numpy as np

from conformance.calls import dtype_named, mapped, parse_call
from conformance.cases import Sample
from conformance.catalogue import operator_named
from conformance.declarations import Operator
from conformance.errors import UsageError
from conformance.references.formats import Array
from conformance.reports.stored import TRUNCATED, Unreadable, check_format
from conformance.signatures import Layout

FORMAT = 1
_LARGEST = 2**31  # bytes, unpacked


class Stored(NamedTuple):
    sample: Sample
    target: str
    grade: str
    cause: str
    order_proof: bool


def pack(stored: Stored) -> tuple[bytes, str]:
    """The file, and a digest of what it holds. Both depend on nothing else, such as the time."""
    sample, call = stored.sample, stored.sample.call
    members: dict[str, Array] = {}

    def add(array: Array) -> dict[str, str]:
        members[f"array{len(members)}"] = np.asarray(array, order="C").view(f"u{array.itemsize}")
        return {"member": f"array{len(members) - 1}", "dtype": array.dtype.name}

    header = stored._asdict() | {
        "format": FORMAT,
        "sample": {
            "operator": call.operator.name,
            "params": call.params,
            "values": {name: mapped(add, value) for name, value in sample.values.items()},
            "layouts": sample.layouts,
            "threads": sample.threads,
        },
    }
    members["header"] = np.frombuffer(json.dumps(header).encode(), np.uint8)
    file, digest = io.BytesIO(), hashlib.sha256()
    with zipfile.ZipFile(file, "w") as archive:
        for name, array in members.items():
            content = io.BytesIO()
            np.save(content, array, allow_pickle=False)
            archive.writestr(zipfile.ZipInfo(f"{name}.npy"), content.getvalue(), zipfile.ZIP_DEFLATED)
            digest.update(content.getvalue())
    return file.getvalue(), digest.hexdigest()[:8]


def load(path: Path, operator: Operator | None = None) -> Stored:
    """`operator` is the one that the witness must be of."""
    try:
        with path.open("rb") as file:  # an archive is marked at both of its ends
            if b"PK\3\4".startswith(file.read(4)) and not zipfile.is_zipfile(file):
                raise Unreadable(TRUNCATED)
        with zipfile.ZipFile(path) as archive:
            if sum(member.file_size for member in archive.infolist()) > _LARGEST:
                raise ValueError(f"it unpacks to more than {_LARGEST // 2**30} GiB")

            def read(name: str) -> Array:
                return np.lib.format.read_array(archive.open(f"{name}.npy"), allow_pickle=False)

            header = json.loads(read("header").tobytes())
            check_format(header.pop("format"), FORMAT)
            fields = header["sample"]
            values = {
                name: mapped(lambda entry: read(entry["member"]).view(dtype_named(entry["dtype"])), entries)
                for name, entries in fields["values"].items()
            }
        operator = operator or operator_named(fields["operator"])
        if operator.name != fields["operator"]:
            raise ValueError(f"it is of {fields['operator']}, not of {operator.name}")
        values |= fields["params"]
        inputs, cotangent = [values.pop(name) for name in operator.inputs], values.pop("cotangent", None)
        call = parse_call(operator, inputs, values, cotangent)
        layouts = {name: _layout(*layout) for name, layout in fields["layouts"].items()}
        return Stored(**header | {"sample": Sample(call, threads=int(fields["threads"])).relaid(layouts)})
    except OSError as error:
        raise UsageError(f"Cannot read {path}: {error.strerror}.") from None
    except Unreadable as reason:
        raise UsageError(f"Cannot read {path}: {reason}.") from None
    except (
        zipfile.BadZipFile,
        zlib.error,
        AttributeError,
        EOFError,
        KeyError,
        MemoryError,
        TypeError,
        ValueError,
    ) as error:
        raise UsageError(f"{path} is not a witness that can be read: {error}") from None


def _layout(order: list[int], step: int, gap: int = 0) -> Layout:
    # A layout is applied by running its source, so nothing but small integers may come from a file.
    if int(step) not in (-1, 1, 2) or int(gap) not in range(64):
        raise ValueError(f"a step of {step} with a gap of {gap} is not a layout")
    return Layout(tuple(map(int, order)), int(step), int(gap))
