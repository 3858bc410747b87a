"""The arguments of `parity`."""

from conformance.arguments.kinds import AddCommand


def declare(add: AddCommand) -> None:
    parity = add(
        "parity",
        "pairing.command:main",
        "say why two functions, or a model and its port, differ; exits 1 if so",
    )
    parity.add_argument(
        "a", metavar="A", help="a function or a PyTorch model, as FILE.py:NAME or MODULE:NAME"
    )
    parity.add_argument("b", metavar="B", help="another function, or the model's JAX port")
    parity.add_argument(
        "inputs", nargs="*", metavar="INPUT", help="a tensor file or FILE.py:NAME (functions can do without)"
    )
    parity.add_argument("--as", dest="operator", metavar="OP", help="what two functions should compute")
    parity.add_argument("--variables", metavar="FILE.py:NAME", help="those of a port in Flax linen")
    for option, metavar, summary in (
        ("--param", "NAME=VALUE", "a keyword for both, such as axis=0"),
        ("--port-param", "NAME=VALUE", "the port's keywords, if they are not the same"),
        ("--port-input", "INPUT", "the port's inputs, if they are not the same"),
        ("--match", "LAYER=PORT_LAYER", "pair two modules by hand"),
    ):
        parity.add_argument(option, action="append", default=[], metavar=metavar, help=summary)
    parity.add_argument("--out", metavar="DIR", help="write a page and results.json there")
    parity.add_argument("--json", action="store_true", help="for programs")
