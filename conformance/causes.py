"""Why a result differs. These causes can meet any operator; the catalogue declares the rest."""

from typing import NamedTuple

from conformance.adapters.switches import Switch, Value
from conformance.reports.model import GRADES


class Cause(NamedTuple):
    name: str
    grade: str
    explanation: str
    remedy: str = ""

    @property
    def severity(self) -> int:
        return GRADES.index(self.grade)


SUMMATION_ORDER = Cause(
    "summation-order",
    "lossy",
    "Terms are added one after another, so the error grows with the length of the sum.",
    "Sum pairwise or in blocks, or accumulate in a wider dtype.",
)
STRIDED_SUMMATION = Cause(
    "strided-summation",
    "lossy",
    "Along an axis that is not contiguous, terms are added one after another and the sum drifts.",
    "Make the reduced axis contiguous, or accumulate in a wider dtype.",
)
MASKED_SUMMATION = Cause(
    "masked-summation",
    "lossy",
    "A mask breaks the array into short runs, which are added one after another, and the sum drifts.",
    "Replace the masked elements by zero instead.",
)
OVERFLOW = Cause(
    "intermediate-overflow",
    "lossy",
    "An intermediate of the plain formula overflows, although the result need not.",
    "Scale the input down first, or compute in a wider dtype.",
)
UNDERFLOW = Cause(
    "intermediate-underflow",
    "lossy",
    "An intermediate of the plain formula underflows and loses its digits.",
    "Scale the input up first, or compute in a wider dtype.",
)
FLUSH = Cause(
    "flushed-subnormals",
    "lossy",
    "Subnormal inputs and intermediates are treated as zero.",
    "Scale the input up first, or compute in a wider dtype.",
)
TINY_LOST = FLUSH._replace(
    name="tiny-values-lost",
    explanation="Some values below the smallest normal number are lost, although others are kept.",
)
ZERO_SIGN = Cause(
    "sign-of-zero",
    "lossy",
    "A zero has the wrong sign.",
    "Where the sign matters, as before a division or arctan2, restore it with copysign.",
)
NARROW_INTERMEDIATES = Cause(
    "16-bit-intermediates",
    "lossy",
    "Each step is rounded to the 16-bit format, where float32 would round once at the end.",
    "Convert to float32 first. If it is meant, declare it with intermediates=.",
)
NARROW_RANGE = Cause(
    "narrow-intermediate-range",
    "wrong",
    "An intermediate is held in the narrow format, where it overflows or underflows.",
    "Convert to a wider dtype first, and round once at the end.",
)
NARROW_ACCUMULATOR = Cause(
    "narrow-accumulator",
    "wrong",
    "Partial sums are held in a narrow format, so small terms vanish and large totals overflow.",
    "Accumulate in float32 or wider. If it is meant, declare it with accumulator=.",
)
NARROW_ARITHMETIC = Cause(
    "narrow-arithmetic",
    "wrong",
    "The work is done in a floating-point format with fewer digits than the result has.",
    "Keep the intermediates in the result's dtype.",
)
TRUNCATING_STORE = Cause(
    "truncating-store",
    "wrong",
    "The result is truncated toward zero when it is stored, instead of being rounded to nearest.",
    "Round to nearest, ties to even, in the final conversion.",
)
WRONG_SHAPE = Cause(
    "wrong-shape",
    "wrong",
    "The result has the wrong shape.",
    "Compare the two shapes in the witness: pass axis and keepdims explicitly, or reshape the result.",
)
WRONG_DTYPE = Cause(
    "wrong-dtype",
    "wrong",
    "The result has the wrong dtype.",
    "Convert the inputs to the dtype that you want before the call, or the result after it.",
)
ACCEPTS_REFUSED = Cause(
    "accepts-refused-input",
    "convention",
    "Input that the definition refuses gets a result instead of an error.",
    "Check for such input before the call.",
)
UNEXPLAINED = Cause(
    "unexplained",
    "wrong",
    "The result is outside the budget, and no variant or rerun explains it.",
    "Check the call against a float64 one on your own data, and report it with the reproducer.",
)
UNDECIDED = Cause(
    "beyond-limits",
    "undecided",
    "The reference needs more work beyond double-double than its limit allows.",
    "Judge the input in smaller pieces.",
)

# What a controlled rerun can show.
LAYOUT = Cause(
    "depends-on-layout",
    "wrong",
    "The result is wrong for this memory layout and right for a contiguous copy.",
    "Pass a contiguous copy.",
)
POSITION = Cause(
    "depends-on-position",
    "wrong",
    "Equal elements of one array get different results, as when a vector loop and its scalar tail disagree.",
    "Do not rely on this input giving one answer.",
)
ZERO_SIGN_POSITION = POSITION._replace(
    name="zero-sign-depends-on-position",
    grade="lossy",
    explanation="The sign of a zero depends on its position, as when a vector loop and its tail disagree.",
)
THREADS = Cause(
    "depends-on-threads",
    "wrong",
    "The result is wrong on several threads and right on one.",
    "Use one thread.",
)
MODE = Cause(
    "depends-on-mode",
    "wrong",
    "The result is wrong in this mode and right in another.",
    "Use the other mode.",
)
DTYPE = Cause(
    "depends-on-dtype",
    "wrong",
    "The 16-bit code path is wrong by more than 16-bit arithmetic explains, and the float32 one is right.",
    "Convert to float32 first.",
)
INTEGER_PATH = Cause(
    "integer-arithmetic",
    "wrong",
    "The result is wrong for integers, as when an intermediate wraps, and right for equal floats.",
    "Convert to float64 first.",
)
OWN_RANGE = Cause(
    "own-intermediate-range",
    "wrong",
    "An intermediate that the plain formula does not have overflows or underflows.",
    "Scale the input toward 1 first, or compute in a wider dtype.",
)
NON_FINITE = Cause(
    "non-finite-input",
    "wrong",
    "A NaN or an infinity in the input reaches results that it should not, or the wrong way.",
    "Mask such values before the call.",
)
NONDETERMINISTIC = Cause(
    "nondeterministic",
    "lossy",
    "The same input gives other bits from one call to the next.",
    "Turn on the library's deterministic mode where results must repeat.",
)
BACK_ENDS_DIFFER = Cause(
    "back-ends-differ",
    "wrong",
    "The suite's GPU and CPU implementations give different bits, which is a fault of the suite.",
    "Judge with --reference-device cpu, and report this with its witness.",
)


def switched(switch: Switch, value: Value, grade: str) -> Cause:
    """A library's setting, which stood at `value`."""
    return Cause(
        switch.slug,
        grade,
        f"With {switch.name} at {value!r}, {switch.effect}.",
        f"Set {switch.name} to {switch.careful!r}.",
    )


def failure(status: str, message: str, *, refused: bool = False) -> Cause:
    """A call that raised, crashed or hung."""
    if status == "raised":
        remedy = "Avoid the dtype, shape or argument that the message names, and report it."
        return Cause(f"raises-{message.partition(':')[0]}", "error", f"Valid input raises {message}", remedy)
    what = "crashes the process" if status == "crashed" else "hangs"
    which = "Input that should raise an error" if refused else "Valid input"
    remedy = "Refuse such input before the call, and report it with the reproducer."
    return Cause(status, "error", f"{which} {what}: {message}.", remedy)
