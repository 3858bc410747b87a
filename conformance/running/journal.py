"""The units that a run has finished, each written as it comes, so that another run can carry on.

After a first line that names the format, each line is a checksum and JSON: the run's facts, then its units.
A unit's checksum covers the facts too, so a line that is torn, or is another run's, counts as not there.
"""

from __future__ import annotations

import fcntl
import json
import os
import sys
import zlib
from contextlib import suppress
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import msgspec

from conformance.errors import UsageError
from conformance.provenance import Facts, difference
from conformance.reports.wording import counted
from conformance.running.examination import Harvest

NAME = "journal.txt"
FORMAT = 1
_SIGNATURE = b"numerical-conformance journal, format "
_FIRST_LINE = _SIGNATURE + b"%d\n" % FORMAT


class Earlier(NamedTuple):
    done: dict[int, Harvest]  # by the unit's position
    seconds: float


class Journal:
    def __init__(self, out: Path, *, resume: bool) -> None:
        self.path = out / NAME
        self.units = 0  # that it holds
        self._resume = resume
        self._file: BinaryIO | None = None
        self._key = 0  # the checksum of the facts' line
        self._started = False
        self._new_folders = [folder for folder in (out, *out.parents) if not os.path.lexists(folder)]

    def start(self, facts: Facts) -> Earlier:
        """What an earlier run with these facts finished, if this one resumes."""
        self._file = file = self._open()
        lines = file.readlines()
        self._check_format(lines[0] if lines else b"")
        records = []
        if self._resume and len(lines) > 2 and (theirs := _record(lines[1], 0)):
            if differs := difference(theirs, facts):
                raise UsageError(
                    f"The interrupted run in {str(self.path.parent)!r} had {differs}."
                    " Repeat its command, or leave out --resume to start again."
                )
            self._key = zlib.crc32(lines[1])
            records = [record for line in lines[2:] if (record := _record(line, self._key))]
            if not lines[-1].endswith(b"\n"):
                self._append(b"\n")
        else:
            head = _line(facts, 0)
            self._key = zlib.crc32(head)
            file.truncate(0)
            self._append(_FIRST_LINE + head)
        done = {record["unit"]: msgspec.convert(record["harvest"], Harvest) for record in records}
        self.units, self._started = len(done), True
        if self._resume:
            none = "There is no interrupted run to resume, so this one starts at the beginning."
            print(f"Resuming after {counted(len(done), 'unit')}." if done else none, file=sys.stderr)
        return Earlier(done, records[-1]["seconds"] if records else 0.0)

    def add(self, position: int, harvest: Harvest, seconds: float) -> None:
        """`seconds` is how long the run has taken so far, with the runs that it resumes."""
        record = {"unit": position, "seconds": seconds, "harvest": msgspec.to_builtins(harvest)}
        self._append(_line(record, self._key))
        self.units += 1

    def remove(self) -> None:
        """Call it once the run's report is on disk, or when there will never be one."""
        if self._started:
            self.path.unlink(missing_ok=True)
            self.units, self._started = 0, False
            for folder in self._new_folders:
                with suppress(OSError):  # it holds the report
                    folder.rmdir()

    def close(self) -> None:
        if not self.units:
            self.remove()
        if self._file:
            with suppress(OSError):  # a full disk, which `add` has reported
                self._file.close()

    def _open(self) -> BinaryIO:
        if os.path.lexists(self.path) and (self.path.is_symlink() or not self.path.is_file()):
            raise self._not_ours()
        self.path.parent.mkdir(parents=True, exist_ok=True)
        file = self.path.open("a+b")
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            file.close()
            raise UsageError(
                f"Another run is writing to {str(self.path.parent)!r}. Give this one its own --out."
            ) from None
        except OSError:
            pass  # some network file systems have no locks
        file.seek(0)
        return file

    def _check_format(self, first: bytes) -> None:
        if _FIRST_LINE.startswith(first.rstrip(b"\0")):  # a power cut can leave less, or zeros
            return
        if not first.startswith(_SIGNATURE):
            raise self._not_ours()
        if self._resume:
            found = first.removeprefix(_SIGNATURE).strip().decode(errors="replace")
            raise UsageError(
                f"{str(self.path)!r} has format {found!r}, and this version reads {FORMAT}."
                " Leave out --resume to start again."
            )

    def _not_ours(self) -> UsageError:
        return UsageError(f"The suite did not write {str(self.path)!r}. Move it, or choose another folder.")

    def _append(self, data: bytes) -> None:
        assert self._file
        try:
            self._file.write(data)
            self._file.flush()
            os.fsync(self._file.fileno())
        except OSError as error:
            raise UsageError(f"Cannot write to {str(self.path)!r}: {error.strerror}.") from None


def _line(record: Any, key: int) -> bytes:
    text = json.dumps(record).encode()
    return b"%08x %s\n" % (zlib.crc32(text, key), text)


def _record(line: bytes, key: int) -> Any:
    """None unless it is intact."""
    checksum, _, text = line.rstrip().partition(b" ")
    return json.loads(text) if text and checksum == b"%08x" % zlib.crc32(text, key) else None
