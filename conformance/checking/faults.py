"""The causes that an experiment on a kernel can show."""

from conformance import causes
from conformance.causes import Cause

_WHOLE_BLOCKS = "If it takes only whole blocks, state multiple_of=."

NO_ARRAY = Cause(
    "returns-no-array",
    "error",
    "The function returns something other than its result.",
    "Return the array. A function that fills one must call that parameter `out`.",
)
INPUT_CHANGED = Cause(
    "input-changed",
    "wrong",
    "The function overwrites an array that it was given.",
    "Write to a new array. If working in place is meant, check a wrapper that passes a copy.",
)
OUT_OF_BOUNDS = Cause(
    "writes-out-of-bounds",
    "wrong",
    "The function writes to memory between or after the elements of an input.",
    "Mask the stores of the last block, and use the array's own strides.",
)
OVERWRITTEN = Cause(
    "result-overwritten",
    "wrong",
    "A later call overwrites an earlier result, so results change between calls.",
    "Allocate the result in each call.",
)
LAPSES = {each.name: each for each in (NO_ARRAY, INPUT_CHANGED, OUT_OF_BOUNDS, OVERWRITTEN)}

NARROW_STEPS = causes.NARROW_INTERMEDIATES._replace(
    explanation="A step is rounded to 16 bits, or a row's statistic is, such as its mean or logsumexp.",
    remedy="Keep them in float32. To fail this, state intermediates='float32' (--intermediates float32).",
)
UNDECLARED_NARROW_STEPS = NARROW_STEPS._replace(
    grade="wrong", remedy="Keep them in the dtype that intermediates= states, and round only the result."
)
# The author of a kernel has other remedies than the user of a library.
REWORDED = {
    each.name: each
    for each in (
        causes.WRONG_SHAPE._replace(
            remedy="Return the operator's results alone, and fix axis and keepdims in params."
        ),
        causes.WRONG_DTYPE._replace(
            remedy="Convert it. If another dtype is meant, check a wrapper that does."
        ),
        causes.UNEXPLAINED._replace(
            remedy="Step through it on this input: --out stores it, and --no-isolate allows a debugger."
        ),
    )
}
UNWRITTEN = Cause(
    "unwritten-output",
    "wrong",
    "Part of the result is never written.",
    "Round the number of blocks up, and mask the stores of the last one.",
)
UNINITIALISED = Cause(
    "uninitialised-memory",
    "wrong",
    "The result depends on memory that is read before it is written.",
    "Zero accumulators and padding when they are allocated.",
)
CHANGES = Cause(
    "changes-between-calls",
    "wrong",
    "The same input gives another result in another call, by more than rounding explains.",
    "Look for state that outlives a call, for memory that is read before it is written, and for races.",
)
STRIDES = Cause(
    "wrong-strides",
    "wrong",
    "The function reads an array as if it were contiguous.",
    "Index with each array's own strides, or copy it. If it takes no other layout, state contiguous=True.",
)
DROPPED_TAIL = Cause(
    "dropped-tail",
    "wrong",
    "The last elements along an axis are never read.",
    f"Round the number of blocks up, and mask the last one. {_WHOLE_BLOCKS}",
)
DROPPED_START = Cause(
    "dropped-start",
    "wrong",
    "The first elements along an axis do not count.",
    "Start the loop at zero, and add each block to the accumulator instead of replacing it.",
)
TAIL = Cause(
    "mishandled-tail",
    "wrong",
    "Whole blocks are right and a partial last block is not: its mask, padding or count is wrong.",
    "Mask the padding with a value that changes nothing (0 in a sum, -inf in a maximum, and again after "
    f"subtracting a mean), and divide by the true length. {_WHOLE_BLOCKS}",
)
BLOCKS = Cause(
    "blocks-miscombined",
    "wrong",
    "One block is right and several are not, so their partial results are combined or placed wrongly.",
    "Carry each running value from block to block, and rescale the sums when the running maximum changes.",
)
MASKED_BLOCK = Cause(
    "masked-block-gives-nan",
    "wrong",
    "A fully masked block gives NaN, as from -inf - (-inf), although its row has live elements.",
    "Subtract 0 while the running maximum is -inf.",
)
NO_CROSS_TERMS = Cause(
    "missing-gradient-term",
    "wrong",
    "Each element's gradient lacks the terms that come from the rest of its row.",
    "Each statistic of a row (mean, variance, normaliser) passes a term back to every element.",
)
ROWS_SCALED = Cause(
    "wrong-normaliser",
    "wrong",
    "Each row is the true one times a factor of its own, so the statistic that divides it is wrong.",
    "Compare the row's sum, variance or norm with a plain one.",
)
EPS = Cause(
    "eps-differs",
    "wrong",
    "Only small input is wrong, as when an epsilon is added, or has another value or place.",
    "Use the same eps in the same place, forward and backward.",
)
SCALED = Cause(
    "wrong-scale",
    "wrong",
    "The result is the true one times a constant, so a factor or a divisor is wrong or missing.",
    "Compare that factor with the lengths, the scale and ddof.",
)
ROUNDED_INPUTS = Cause(
    "inputs-rounded",
    "wrong",
    "The inputs are rounded to fewer digits before they are used, as for TF32 or 16-bit tensor cores.",
    "Ask for full precision. If it is meant, state intermediates='tf32' or 'bfloat16'.",
)
