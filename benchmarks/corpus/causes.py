"""For each kind of fault, the causes that `check` may name and be right."""

from .entries import Kind

_EPSILONS = {f"eps-is-{eps:g}" for eps in (1e-2, 1e-3, 1e-4, 1e-5, 1e-6, 1e-7, 1e-8, 1e-12)}
_EPS_PLACES = {"eps-outside-root", "eps-floors-stddev", "eps-floors-variance", "eps-ignored", "eps-differs"}
_NORM_EPS_PLACES = {"eps-added-to-norm", "eps-added-to-squared-norm", "eps-floors-squared-norm"}
_CAUSAL = {"causal-sees-next-key", "causal-hides-own-key", "causal-from-bottom-right", "causal-ignored"}

RIGHT_CAUSES: dict[Kind, set[str]] = {
    "accumulator": {"narrow-accumulator"},
    "changed-input": {"input-changed"},
    "ddof": {"ddof-ignored", "ddof-one-more", "default-ddof-1", "unbiased-variance", "gradient-term-ddof"},
    "epsilon": _EPSILONS | _EPS_PLACES | _NORM_EPS_PLACES,
    "gradient-term": {
        *("missing-gradient-term", "gradient-term-sign", "gradient-term-scale"),
        *("statistics-not-differentiated", "weight-ignored", "zero-gradient", "smoothing-ignored"),
    },
    "index": set(),
    "mask": _CAUSAL
    | {"mishandled-tail", "finite-mask", "mask-inverted", "mask-ignored", "maximum-starts-too-high"},
    "nan": {"nan-skipped", "masked-block-gives-nan", "masked-row-gives-nan", "non-finite-input"},
    "one-pass": {"one-pass-variance"},
    "overflow": {
        "no-max-subtraction",
        "log-of-softmax",
        "narrow-intermediate-range",
        "own-intermediate-range",
    },
    "precision": {"narrow-arithmetic", "inputs-rounded", "estimated-rsqrt"},
    "rescale": {"blocks-miscombined", "wrong-normaliser"},
    "scale": {
        "wrong-scale",
        "wrong-score-scale",
        "scores-unscaled",
        "scale-ignored",
        "weight-plus-one",
        "mean-over-every-row",
        "sum-for-mean",
        "gradient-term-scale",
    },
    "state": {"changes-between-calls", "uninitialised-memory", "result-overwritten"},
    "stride": {"wrong-strides"},
    "tail": {"dropped-tail", "mishandled-tail"},
    "truncation": {"truncating-store"},
    "unwritten": {"unwritten-output"},
}
