"""Run the sound implementations through the suite: `python tests/false_alarms.py PROFILE SEED...`."""

import sys

from sound import SOUND
from subjects import subject_of, units

from conformance.catalogue import OPERATORS
from conformance.examination import examine, prepared
from conformance.profiles import PROFILES
from conformance.reports.model import PASSING
from conformance.verdicts import verdict_on

SUBJECTS = [subject_of(name, implementation) for name, implementation in SOUND.items()]


def alarms(cases):
    """Those of a run, and those of `judge` alone; and the number of conclusive cases."""
    harvest = examine(cases, SUBJECTS)
    found = [f"{each.id}: {each.witness}" for each in harvest.findings if each.grade not in PASSING]
    for batch in prepared(cases):
        for subject in SUBJECTS:
            for trial in subject.trials(*batch):
                if trial.outcome.status == "returned" and not (verdict := verdict_on(trial.answer)):
                    found.append(
                        f"judge, {subject.name}, {cases[0].dtype}, {trial.sample.call}: {verdict.cause}"
                    )
    return found, sum(row.conclusive for row in harvest.coverage)


if __name__ == "__main__":
    total = 0
    for seed in map(int, sys.argv[2:]):
        results = [alarms(cases) for cases in units(tuple(OPERATORS), seed, PROFILES[sys.argv[1]]).values()]
        found = [alarm for each, _ in results for alarm in each]
        print(
            f"seed {seed}: {len(found)} alarms in {sum(count for _, count in results):,} conclusive cases",
            *found,
            sep="\n  ",
            flush=True,
        )
        total += len(found)
    sys.exit(int(bool(total)))
