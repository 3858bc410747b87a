"""What a test last failed on, kept in pytest's cache. Nothing that goes wrong here may fail a test."""

from __future__ import annotations

import base64
import hashlib
from collections.abc import Mapping
from contextlib import suppress
from typing import NamedTuple

import pytest

from conformance.reports.model import Finding


class Remembered(NamedTuple):
    seed: int  # whose cases first showed the failure
    witness: bytes


def key_of(failure: Finding) -> str:
    return f"{failure.cause}{' gradient' * failure.gradient}"


class Memory:
    def __init__(self, item: pytest.Item) -> None:
        self._cache: pytest.Cache | None = getattr(item.config, "cache", None)  # -p no:cacheprovider
        self._key = f"conformance/{hashlib.sha256(item.nodeid.encode()).hexdigest()[:16]}"
        self.failures: dict[str, Remembered] = {}  # by `key_of`
        with suppress(AttributeError, TypeError, ValueError):
            entries = self._cache.get(self._key, {}) if self._cache else {}
            self.failures = {
                key: Remembered(int(seed), base64.b64decode(text)) for key, (seed, text) in entries.items()
            }

    def keep(self, failures: Mapping[str, Remembered]) -> None:
        if self._cache and failures != self.failures:
            entries = {key: [seed, base64.b64encode(file).decode()] for key, (seed, file) in failures.items()}
            self._cache.set(self._key, entries)
