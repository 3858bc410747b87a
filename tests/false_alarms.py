"""Run the honest implementations through the suite: `python tests/false_alarms.py PROFILE SEED...`."""

import argparse
import sys

import stepwise
from implementation import FOUNDING
from sampling import described, elements
from sound import SOUND
from subjects import subject_of, units

from conformance.catalogue import OPERATORS
from conformance.profiles import PROFILES
from conformance.reports.model import PASSING
from conformance.running.examination import examine, prepared
from conformance.verdicts import verdict_on

SUBJECTS = [subject_of(name, implementation) for name, implementation in SOUND.items()]
STEPWISE = subject_of("stepwise", stepwise)
STEPWISE_ELEMENTS = 1000  # it takes one number at a time


def alarms(cases):
    """Those of a run, and those of `judge` alone; and the number of conclusive cases."""
    subjects = SUBJECTS if cases[0].operator in FOUNDING else []
    results = [_alarms(cases, subjects)] if subjects else []
    small = [case for case in cases if elements(case) <= STEPWISE_ELEMENTS]
    if small := [case for case in small if not subjects or "where" in case.operands]:
        results.append(_alarms(small, [STEPWISE]))
    return [alarm for found, _ in results for alarm in found], sum(count for _, count in results)


def _alarms(cases, subjects):
    harvest = examine(cases, subjects)
    # A run lists every choice of a slope at a kink or a pole as a convention. That is no verdict on it.
    choices = {each.cause.name for each in OPERATORS[cases[0].operator].variants if each.singular}
    failing = [each for each in harvest.findings if each.grade not in PASSING and each.cause not in choices]
    found = [f"{each.id}: {each.witness}" for each in failing]
    for batch in prepared(cases):
        for subject in subjects:
            for trial in subject.trials(*batch):
                if trial.outcome.status == "returned" and not (verdict := verdict_on(trial.answer)):
                    found.append(f"judge, {subject.name}, {verdict.cause}: {described(trial.sample.call)}")
    return found, sum(row.conclusive for row in harvest.coverage)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("profile", choices=PROFILES)
    parser.add_argument("seeds", type=int, nargs="+")
    parser.add_argument("--op", type=lambda text: tuple(text.split(",")), default=tuple(OPERATORS))
    options, total = parser.parse_args(), 0
    for seed in options.seeds:
        count = conclusive = 0
        for cases in units(options.op, seed, PROFILES[options.profile]).values():
            found, more = alarms(cases)
            count, conclusive = count + len(found), conclusive + more
            for alarm in found:
                print(f"  {alarm}", flush=True)
        print(f"seed {seed}: {count} alarms in {conclusive:,} conclusive cases", flush=True)
        total += count
    return int(bool(total))


if __name__ == "__main__":
    sys.exit(main())
