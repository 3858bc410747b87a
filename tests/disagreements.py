"""Hold the reference against the oracle, more widely than the tests do.

python tests/disagreements.py [--op a,b] [--seeds N]
"""

import argparse
import sys
from dataclasses import replace

import numpy as np
import oracle
from sampling import described, drawn, elements, kinds_of
from subjects import call_on

from conformance.calls import leaves
from conformance.catalogue import OPERATORS
from conformance.fits import Answer
from conformance.references import rounding
from conformance.references.ball import Refused
from conformance.running.examination import prepared
from conformance.truths import Reference


def _differs(mine, true):
    return (mine != true) & ((mine == mine) | (true == true))


def _without_derivative(call, mine, true, flags):
    """For each result, the elements where any value may stand."""
    other_side = oracle.backward(call.operator.name, call.arguments, call.cotangent, lean=-1)
    for ours, theirs, other, own in zip(mine, true, leaves(other_side), flags, strict=True):
        unbounded = own & rounding.UNBOUNDED != 0
        yield (
            _differs(theirs, other)
            | (~np.isfinite(theirs) & (unbounded | ~np.isfinite(ours)))
            | (unbounded & ~np.isfinite(ours))
        )


@np.errstate(all="ignore")
def disagreement(call):
    """What is amiss, or None."""
    reference = Reference(call)
    try:
        true = list(leaves(call_on(oracle, call)))
    except (ValueError, ZeroDivisionError) as error:
        true = f"an error: {error}"
    try:
        mine = list(leaves(reference.rounded()))
    except Refused as refusal:
        return None if isinstance(true, str) else f"only the reference refuses: {refusal}"
    if isinstance(true, str):
        return f"only the oracle gives {true}"
    kinds = [[(each.dtype.name, each.shape) for each in result] for result in (mine, true)]
    if kinds[0] != kinds[1]:
        return f"the reference gives {kinds[0]}, the oracle {kinds[1]}"

    fit, wrong = Answer(reference, true).fit, list(map(_differs, mine, true))
    if call.gradient and any(map(np.any, wrong)):
        free = _without_derivative(call, mine, true, fit.each("flags"))
        wrong = [differs & ~excused for differs, excused in zip(wrong, free, strict=True)]
    elif call.operator.signed_zeros and not call.gradient:
        signs = ((a == 0) & (np.signbit(a) != np.signbit(b)) for a, b in zip(mine, true, strict=True))
        wrong = list(map(np.logical_or, wrong, signs))
    for output, differs in enumerate(wrong):
        for place in map(tuple, np.argwhere(differs).tolist()):
            values = mine[output][place].item(), true[output][place].item()
            return f"result {output} at {place}: the reference gives {values[0]!r}, the oracle {values[1]!r}"
    if not (fit.passed if call.gradient else fit.exact):
        return f"the oracle's answer is not graded exact: flags {fit.flags}, {fit.worst(rounding.OUTSIDE)}"
    return None


def disagreements(case, most_elements):
    """Those among a case's first value sets, up to so many elements in all; and how many sets were tried."""
    case = replace(case, recipes=case.recipes[: max(most_elements // max(elements(case), 1), 1)])
    calls = [sample.call for samples, _ in prepared([case]) for sample in samples]
    found = ((call, disagreement(call)) for call in calls)
    return [f"{text}\n    {described(call)}" for call, text in found if text], len(calls)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--op", type=lambda text: text.split(","), default=list(OPERATORS))
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--first-seed", type=int, default=0)
    options, failed = parser.parse_args(), False
    for name in options.op:
        results = [
            disagreements(drawn(name, *kind, "medium" if (seed + turn) % 4 == 3 else "tiny", seed), 300)
            for seed in range(options.first_seed, options.first_seed + options.seeds)
            for turn, kind in enumerate(kinds_of(name))
        ]
        shortest = sorted((min(found, key=len) for found, _ in results if found), key=len)
        count, calls = sum(len(found) for found, _ in results), sum(calls for _, calls in results)
        print(f"{name}: {count} of {calls} calls disagree", *shortest[:4], sep="\n  ", flush=True)
        failed |= bool(count)
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
