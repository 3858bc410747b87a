"""The arguments of `accept`, `gate` and `diff`."""

from conformance.arguments.kinds import AddCommand


def declare(add: AddCommand) -> None:
    pass
