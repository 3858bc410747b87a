"""Invented results, shaped like a real run's, for the tests of the reports."""

from collections import Counter
from dataclasses import fields, is_dataclass, replace
from itertools import product
from typing import Any

from conformance.reports.model import Answer, Convention, Coverage, Environment, Finding, Results, Witness

TARGETS = ["conformance:cpu", "numpy", "torch", "jax:eager", "jax:jit"]
OPERATORS = ["var", "std", "normalize", "mean", "sum", "cosine_similarity", "round", "slice"]
JAX = ["jax:eager", "jax:jit"]
HOSTILE = "</script><img src=x onerror=\"document.title='hit'\">'&amp; {{ 7*7 }} ``` \x1b[2J\x07\u202e"

REPRODUCER = """\
import sys
import numpy as np

x = np.array([5001.0, 5002.0, 5003.0], dtype="float32")
got, true = np.mean(x * x) - np.mean(x) ** 2, 0.6666667
print("got", got, "true", true)
sys.exit(0 if abs(got - true) < 1e-6 else 1)
"""

# cause, grade, harm, targets, operators, dtypes, explanation, remedy
CAUSES = [
    ("one-pass-variance", "wrong", 0.95, JAX, ["normalize", "var"], ["float32", "float64", "bfloat16"],
     "Variance is computed as E[x²] − E[x]², which cancels when the mean dwarfs the spread.",
     "Subtract the mean before squaring."),
    ("default-ddof-1", "convention", 0.8, ["torch"], ["var", "std"], ["float32", "float64"],
     "Divides by n − 1 when ddof is left out, where the definition divides by n.", "Pass correction=0."),
    ("narrow-accumulator", "wrong", 0.7, ["numpy"], ["var", "std", "mean", "sum"], ["float16"],
     "Partial sums are stored in float16, so they overflow or stop growing.", "Pass dtype=np.float32."),
    ("unexplained", "wrong", 0.6, ["torch"], ["cosine_similarity", "round"], ["bfloat16"],
     "No variant or rerun explains this result.", ""),
    ("raised", "error", 0.5, ["jax:jit"], ["round"], ["int32"],
     "Raised NotImplementedError: negative decimals on integers.", ""),
    ("squares-overflow", "lossy", 0.3, ["numpy"], ["cosine_similarity"], ["float32"],
     "The sum of squares overflows although the result is an ordinary number.",
     "Scale each vector by its largest element."),
    ("summation-order", "lossy", 0.2, ["numpy", "torch", *JAX], ["mean", "sum"], ["float32"],
     "Terms are added one after another, so the error grows with the length.",
     "Reduce along the contiguous axis, or in float64."),
]  # fmt: skip


def finding(**changes: Any) -> Finding:
    """A finding whose id and witness path follow from its other fields."""
    base = Finding(
        id="",
        operator="var",
        target="jax:jit",
        dtype="float32",
        gradient=False,
        grade="wrong",
        cause="one-pass-variance",
        explanation="Variance is computed in one pass, which cancels.",
        remedy="Subtract the mean before squaring.",
        evidence="The variant reproduces 14 of 14 failing cases within its own budget.",
        count=14,
        cases=120,
        harm=0.5,
        composed=False,
        expression="jnp.var(x, axis=0)",
        witness=Witness(
            path="",
            call="var(x, axis=0)",
            inputs={"x": "float32 (3, 1) contiguous [[5001.], [5002.], [5003.]]"},
            where="[0]",
            got="2.0",
            true="0.6666667",
            error="2.2e7 ulp; 9 allowed",
            peers={"numpy": "0.6666667", "torch": "0.6666667"},
        ),
        reproducer=REPRODUCER,
    )
    made = replace(base, **changes)
    parts = [made.operator, made.target, made.dtype, "gradient" if made.gradient else "forward", made.cause]
    slug = made.id or "-".join(parts).replace(":", "-")
    return replace(made, id=slug, witness=replace(made.witness, path=f"witnesses/{slug}.npz"))


def findings(copies: int) -> list[Finding]:
    """Each copy holds 49 findings, under causes of its own."""
    return [
        finding(
            operator=operator,
            target=target,
            dtype=dtype,
            gradient=gradient,
            grade=grade,
            cause=f"{cause}-{copy}" if copy else cause,
            explanation=explanation,
            remedy=remedy,
            harm=harm / (1 + copy),
            composed=(operator, target) == ("cosine_similarity", "numpy"),
        )
        for copy in range(copies)
        for cause, grade, harm, targets, operators, dtypes, explanation, remedy in CAUSES
        for target, operator, dtype in product(targets, operators, dtypes)
        for gradient in ([False, True] if harm >= 0.8 or grade == "error" else [False])
    ]


def coverage(operator: str, target: str, found: list[Finding]) -> Coverage:
    if (operator, target) == ("slice", "torch"):
        return Coverage(operator, target, "float32", False, 0, 0, {}, {"torch has no padded slice": 120}, 0)
    grades = Counter(f.grade for f in found if (f.operator, f.target) == (operator, target))
    grades["exact" if target == "conformance:cpu" or operator == "slice" else "accurate"] = 120 - len(grades)
    conclusive = 0 if (operator, target) == ("normalize", "numpy") else 113
    skipped = {"numpy has no gradients": 60} if target == "numpy" else {}
    composed = 120 if target == "numpy" and operator in ("cosine_similarity", "normalize") else 0
    return Coverage(operator, target, "float32", False, 120, conclusive, dict(grades), skipped, composed)


def convention(topic: str, operator: str, question: str, definition: str, **others: Answer) -> Convention:
    answers = {target: others.get(target, Answer(definition, True, False)) for target in TARGETS}
    return Convention(topic, question, operator, definition, answers)


def sample(copies: int = 1, **changes: Any) -> Results:
    found = findings(copies)
    results = Results(
        created="2031-04-05T06:07:08+00:00",
        seed=7,
        profile="standard",
        seconds=83.4,
        partial=False,
        environment=Environment(
            "0.1.0", "3.12.4", "Linux x86_64", "8 cores", {"numpy": "2.1.0", "torch": "2.5.0", "jax": "0.5.0"}
        ),
        targets=TARGETS,
        absent={"cupy": "it is not installed"},
        operators=OPERATORS,
        coverage=[coverage(operator, target, found) for operator, target in product(OPERATORS, TARGETS)],
        conventions=[
            convention("rounding", "round", "Where does a tie go?", "to even"),
            convention("ddof", "var", "What is the default?", "0", torch=Answer("1", False, False)),
            convention(
                "epsilon",
                "cosine_similarity",
                "Where does eps go?",
                "each norm is at least eps",
                numpy=Answer("added to the product of the norms", False, True),
                torch=Answer("no case tells", None, False),
            ),
        ],
        findings=found,
    )
    return replace(results, **changes)


def hostile(value: Any) -> Any:
    """The same results with markup and control characters in every string but the grades."""
    if isinstance(value, str):
        return value + HOSTILE
    if isinstance(value, list):
        return [hostile(item) for item in value]
    if isinstance(value, dict):
        return {hostile(key): hostile(item) for key, item in value.items()}
    if is_dataclass(value) and not isinstance(value, type):
        names = [field.name for field in fields(value) if field.name not in ("grade", "grades")]
        return replace(value, **{name: hostile(getattr(value, name)) for name in names})
    return value


def witnesses(results: Results) -> dict[str, bytes]:
    return {finding.witness.path: finding.id.encode() for finding in results.findings}
