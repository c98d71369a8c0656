"""Engine 1, pinned. If a digest here changes, old logs no longer replay: undo the change, or number a new engine.

The policies are written out, so that an edit in specs/ does not move the digests. Run as a script, this prints them.
"""

import json
import os
import subprocess
import sys

import banditlog
from banditlog.engine.simulation import Simulation
from banditlog.spec.run import ENGINE
from banditlog.store import formats
from banditlog.store.formats import format1

POLICIES = {
    "index": {"score": "mean + sqrt(2 * variance * log(t) / n) + (1 + n) ** -0.7 + exp(-n) + floor(t / 7) % 2 / n"},
    "kl": {"score": "kl_upper(mean, log(t) / n) - kl(mean, best(mean)) / sum(n)", "rewards": "unit"},
    "weights": {"select": "softmax", "score": "weighted / 300", "explore": 0.1, "warmup": 0, "rewards": "unit"},
    "window": {"select": "softmax", "score": "3 * mean + variance", "initial": 1, "fold": {"window": 50}},
    "beta": {"posterior": "beta(0.5 + total, 0.5 + n - total)", "rewards": "unit", "fold": {"discount": 0.99}},
    "normal": {"posterior": "normal(mean, 1 / sqrt(1 + n))", "warmup": 2},
}
CHANGES = [{"at": 1000, "probabilities": [0.6, 0.1, 0.5]}, {"at": 4000, "probabilities": [0, 1, 0.5], "gradual": True}]
WORLDS = {
    "bernoulli": {"kind": "bernoulli", "probabilities": [0.1, 0.5, 0.55], "changes": CHANGES},
    "binomial": {"kind": "binomial", "trials": 10, "probabilities": {"uniform": [0.2, 0.8]}, "arms": 5, "batch": 7},
    "wide": {"kind": "bernoulli", "probabilities": {"uniform": [0, 1]}, "arms": 37},
    "huge": {"kind": "binomial", "trials": 10**9, "probabilities": [0.5, 0.49], "walk": 0.01},
    "gaussian": {"kind": "gaussian", "means": {"normal": [0, 1]}, "arms": 3, "sd": [1, 2, 3], "walk": 0.01, "delay": 9},
}
# One run that has all that engine 1 gained after 0.1.0: weights, quadrature, random delays and pending decisions.
CLICKS = WORLDS["bernoulli"] | {"delay": {"exponential": 40}, "wait": 100, "report": "successes", "batch": 3}
P_BEST = {
    "select": "weights",
    "posterior": "beta(0.7 + total, 1 + n - total)",
    "score": "p_best",
    "fold": {"window": 99},
}
GOLDEN = {
    "bernoulli/index": "b6e0679f585e23af",
    "bernoulli/kl": "ecd9a1104af8f56a",
    "bernoulli/weights": "56239e10a23b24cf",
    "bernoulli/window": "bb52aff9f2c27724",
    "bernoulli/beta": "0d05a8e75532ca8f",
    "bernoulli/normal": "fc0c4fc72be3e8ee",
    "binomial/index": "157aede5a753b50c",
    "binomial/kl": "cdeb1031c2b4b37c",
    "binomial/weights": "1411f46ad0634e1a",
    "binomial/window": "6c4c8ea91bda9917",
    "binomial/beta": "a50ee17fbcd7f039",
    "binomial/normal": "bef1e333d67360a6",
    "wide/index": "3aa54862a4bf921c",
    "wide/kl": "0bae623bc746c3d2",
    "wide/weights": "b49ba1ae73845e22",
    "wide/window": "1423c3616277c545",
    "wide/beta": "71f61cd894560aa5",
    "wide/normal": "9258a9e700d08604",
    "huge/index": "8579838370c6113a",
    "huge/kl": "5a6f57be5be9f317",
    "huge/weights": "4cc14a4de71aa4d0",
    "huge/window": "396912487c0de747",
    "huge/beta": "917045ed2cfbe271",
    "huge/normal": "cc9580e6c5f07a3d",
    "gaussian/index": "5a379bbe83e71f0e",
    "gaussian/window": "d5469df8aa6bd5f9",
    "gaussian/normal": "146792b087260834",
    "clicks/p_best": "efab8f713618a514",
}


def digests():
    """The first 64 bits of the format-1 digest of each policy's second repetition in each world."""
    found = {}
    for name, world in (WORLDS | {"clicks": CLICKS}).items():
        policies = {"p_best": P_BEST} if name == "clicks" else POLICIES
        fitting = [
            {"name": key} | each for key, each in policies.items() if name != "gaussian" or "rewards" not in each
        ]
        experiment = {"name": name, "horizon": 5000, "seed": 2**63 + 1, "environment": world}
        for spec in banditlog.load_experiment(experiment, policies=fitting).run_specs():
            origin = formats.read_spec(format1.spec_text(spec)).origin(1)
            [last] = format1.extended([origin], 0, Simulation(spec, [1]).advance(spec.events))
            found[f"{name}/{spec.policy.name}"] = last.digest.hex()[:16]
    return found


def test_engine_1_gives_its_golden_digests():
    assert ENGINE == 1
    assert digests() == GOLDEN


def test_a_processor_without_fma_and_avx2_gives_the_same_digests():
    platform = {"GLIBC_TUNABLES": "glibc.cpu.hwcaps=-FMA,-AVX2,-FMA4", "NUMBA_CPU_NAME": "generic"}
    printed = subprocess.check_output([sys.executable, __file__], env=os.environ | platform)
    assert json.loads(printed) == digests()


if __name__ == "__main__":
    print(json.dumps(digests(), indent=4))
