"""Past each limit, the refusal comes before the memory is spent."""

import os
import resource

import pytest

from banditlog.spec import limits
from tests.samples import banditlog_in

SPEC = 'horizon = 10\n[environment]\nkind = "bernoulli"\n{environment}\n[[policies]]\n{policy}\n'
VALUES = list(range(1, 2001))


def spec(environment="probabilities = [0.5, 0.6]", policy='use = "ucb1"'):
    return SPEC.format(environment=environment, policy=policy)


CASES = {
    "arms": (spec("arms = 1000000000\nprobabilities = { uniform = [0, 1] }"), "65,000"),
    "grid": (spec(policy=f'score = "a + b + c"\nparams = {{ a = {VALUES}, b = {VALUES}, c = {VALUES} }}'), "10,000"),
    "arms by policies": (
        spec("arms = 60000\nprobabilities = { uniform = [0, 1] }", f'use = "ucb"\nparams = {{ c = {VALUES} }}'),
        "10,000,000",
    ),
    "repetitions": ("repetitions = 1000000000\n" + spec(), "1,000,000"),
    "formula length": (spec(policy=f'score = "{"n + " * 10**6}n"'), "2,000"),
    "formula depth": (spec(policy=f'score = "{"-" * 1500}n"'), "60 deep"),
    "window": (spec(policy='score = "mean"\nfold = { window = 1000000000000 }'), "1,000,000"),
    "file": ("#" * (limits.SPEC_BYTES + 1), "16,000,000"),
}


def refusal(folder, *arguments):
    def cap():
        resource.setrlimit(resource.RLIMIT_DATA, (10**9, 10**9))

    done = banditlog_in(folder, *arguments, preexec_fn=cap, env=os.environ | {"OPENBLAS_NUM_THREADS": "1"})
    assert done.returncode == 1 and len(done.stderr.splitlines()) == 1, done.stderr
    return done.stderr


@pytest.mark.parametrize("case", CASES)
def test_a_spec_past_a_limit_is_refused_under_a_memory_cap(tmp_path, case):
    text, limit = CASES[case]
    (tmp_path / "big.toml").write_text(text)
    assert limit in refusal(tmp_path, "run", "big.toml")
    assert not (tmp_path / "banditlog.db").exists()


@pytest.mark.parametrize(("length", "limit"), [(2 * 10**6, "1,000,000"), (10**8, "16,000,000")])
def test_a_context_or_line_past_its_limit_is_refused_under_a_memory_cap(tmp_path, length, limit):
    (tmp_path / "big.csv").write_text(f"arm,reward,note\na,1,{'x' * length}\n")
    assert limit in refusal(tmp_path, "import", "big.csv")
    (tmp_path / "big.csv").unlink()


def test_a_live_batch_past_its_limit_is_refused_under_a_memory_cap(log, tmp_path):
    log.start("shop", policy="uniform", arms=2, wait=None)
    assert "1,000,000" in refusal(tmp_path, "decide", "shop", "--count", 10**12, "--context", "{}")
