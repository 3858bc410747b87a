"""Put every operator's definition, and each variant that answers one of its questions, behind `identify`.

    python benchmarks/identifying.py [OPERATOR...]

The functions are the suite's own references, so this tests the search and the choice, not the catalogue.
"""

import sys
from collections import Counter
from unittest.mock import patch

import conformance
from conformance.calls import mapped, parse_call
from conformance.catalogue import OPERATORS
from conformance.identifying.facts import CANNOT_TELL
from conformance.truths import Reference


def implementation(operator, variants=()):
    def function(*inputs, **params):
        given = dict(zip(operator.parameters, inputs[len(operator.inputs) :], strict=False))
        call = parse_call(operator, inputs[: len(operator.inputs)], given | params, None)
        graph, truth = Reference(call).truth(tuple(each for each in variants if each.when(call.arguments)))
        results = map(truth.rounded, graph.outputs, graph.dtypes)
        return mapped(lambda _: next(results), graph.structure)

    return function


def key_of(question):
    return f"{question.topic}: {question.text}".replace("Which is reduced", "Which are reduced")


def expectations(operator):
    """Variants, with the answers that they must give."""
    forward = [each for each in operator.questions if not each.gradient]
    yield (), {key_of(each): each.definition for each in forward}
    for variant in operator.variants:
        asking = [each for each in forward if variant.cause in each.answers and variant.when(each.arguments)]
        if asking:
            yield (variant,), {key_of(each): each.answers[variant.cause] for each in asking}


def main(names):
    counts = Counter()
    for operator in (OPERATORS[name] for name in names or OPERATORS):
        for variants, expected in expectations(operator):
            found = conformance.identify(implementation(operator, variants), operator.name)
            label = " with ".join([operator.name, *(each.cause.name for each in variants)])
            counts["recognised" if found.computes else "not recognised"] += 1
            if not found.computes:
                print(f"{label}: {found.summary}")
            texts = {fact.key: fact.text for fact in found.facts}
            for key, answer in expected.items():
                given = found.answers.get(key, CANNOT_TELL)
                outcome = "same" if given == answer else CANNOT_TELL if given == CANNOT_TELL else "other"
                counts[outcome] += 1
                if outcome != "same":
                    print(f"{label}: {key} {answer!r}, but {texts.get(key)!r}")
            for fact in found.facts:
                is_planted = any(each.cause.name in fact.question for each in variants)
                if fact.topic == "conventions" and fact.answer == "yes" and not is_planted:
                    counts["other"] += 1
                    print(f"{label}: {fact.key} yes")
    print(dict(counts))


if __name__ == "__main__":
    with patch("conformance.checking.hosts.can_fork", return_value=False):  # a fork would load kernels anew
        main(sys.argv[1:])
