"""The arguments of `check` and `identify`."""

from conformance.arguments.kinds import AddCommand


def declare(add: AddCommand) -> None:
    pass
