"""For each kind of fault, the causes that `check` may name and be right."""

from .entries import Kind

RIGHT_CAUSES: dict[Kind, set[str]] = {}
