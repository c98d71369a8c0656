import copy
import datetime

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from banditlog import SpecError, load_experiment
from banditlog.spec.reading import built_in
from banditlog.store.formats import LATEST, read_spec

WORLD = '[environment]\nkind = "bernoulli"\nprobabilities = [0.1, 0.5]\n'
REST = WORLD + '[[policies]]\nuse = "epsilon-greedy"\n'
GOOD = "horizon = 10\n" + REST


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (REST, "horizon: is missing"),
        ("horizen = 10\n" + REST, "unknown key 'horizen'; did you mean 'horizon'?"),
        ("horizon = 0\n" + REST, "horizon: must be a whole number from 1 to 4,000,000,000, not 0"),
        ("horizon = 4_000_000_001\n" + REST, "horizon: must be a whole number"),
        ("horizon = nan\n" + REST, "horizon: must be a whole number"),
        ("seed = -1\n" + GOOD, "seed: must be a whole number"),
        (f"seed = {2**64}\n" + GOOD, "seed: must be a whole number"),
        ("repetitions = 0\n" + GOOD, "repetitions: must be a whole number"),
        ("repetitions = 600_000\n" + GOOD + "params.epsilon = [0, 1]", "this makes 1,200,000 runs; the limit is"),
        ("horizon = 10\n" + WORLD, "policies: is missing"),
        ('horizon = 10\npolicies = ["moss"]', "environment: is missing"),
        ('horizon = 10\npolicies = ["moss", "ucb:c"]\n' + WORLD, "policies[1]: ucb:c: write each setting as"),
        (GOOD.replace("[[policies]]", "[policies]"), "policies: must be a list of one or more [[policies]] tables"),
        (GOOD.replace("0.1, 0.5", ""), "environment.probabilities: must be a list of one or more"),
        (GOOD.replace("epsilon-greedy", "tompson"), "policies[0].use: unknown policy 'tompson'; did you mean"),
        (GOOD + "params.epsilon = 1.1", "policies[0].params.epsilon: must be a number from 0 to 1, not 1.1"),
        (GOOD + "params.eps = 0.2", "policies[0].params: unknown param 'eps'; did you mean 'epsilon'?"),
        (GOOD + "epsilon = 0.2", "policies[0].epsilon: is a param"),
        (GOOD + "score = \"__import__('os')\"", "policies[0].score: unknown function '__import__'"),
        (
            'horizon = 10\npolicies = ["thompson"]\nenvironment = { kind = "gaussian", means = [0, 1] }',
            "policy 'thompson' assumes bounded rewards",
        ),
        ('score = "mean"', "this is a policy, not an experiment"),
        ("horizon = = 10", "not valid TOML: Invalid value (at line 1, column 11)"),
    ],
    ids=range(22),
)
def test_a_bad_experiment_gets_one_line_with_its_file_and_key_and_makes_no_log(run_cli, tmp_path, text, message):
    (tmp_path / "bad.toml").write_text(text)
    result = run_cli("run", "bad.toml", status=1)
    assert f"bad.toml: {message}" in result.stderr
    assert (len(result.stderr.splitlines()), result.stdout) == (1, "")
    assert [path.name for path in tmp_path.iterdir()] == ["bad.toml"]


@pytest.mark.parametrize("last", ['use = "softmax"\nparams.tau = 0', 'score = "log(-n)"'])
def test_a_bad_last_policy_leaves_the_log_as_it_was(run_cli, tmp_path, last):
    run_cli("run", "ten-arms")
    before = (tmp_path / "banditlog.db").read_bytes()
    (tmp_path / "bad.toml").write_text(f"{GOOD}[[policies]]\n{last}")
    run_cli("run", "bad.toml", status=1)
    assert (tmp_path / "banditlog.db").read_bytes() == before


def test_an_experiment_is_named_after_its_file_and_runs_once_from_seed_0(tmp_path):
    (tmp_path / "trial.toml").write_text("horizon = 1e6\n" + REST)
    found = load_experiment(tmp_path / "trial.toml")
    assert (found.name, found.horizon, found.repetitions, found.seed) == ("trial", 1_000_000, 1, 0)


def test_keywords_replace_what_the_spec_says():
    found = load_experiment("sutton-barto", seed=2**64 - 1, horizon=5, repetitions=2, policies=["uniform"])
    assert (found.seed, found.horizon, found.repetitions, len(found.policies)) == (2**64 - 1, 5, 2, 1)


def test_a_policy_file_is_found_beside_the_experiment(tmp_path):
    (tmp_path / "mine.toml").write_text('score = "total"')
    (tmp_path / "trial.toml").write_text(GOOD.replace("epsilon-greedy", "mine.toml"))
    assert load_experiment(tmp_path / "trial.toml").policies[0].score == "total"


@pytest.mark.parametrize("name", built_in("experiments"))
def test_a_built_in_experiment_is_named_after_its_file_and_loads_as_itself(name):
    experiment = load_experiment(name)
    assert experiment.name == name
    assert load_experiment(experiment) == experiment


FULL = {
    **{"name": "full", "horizon": 10, "repetitions": 2, "seed": 1},
    "environment": {
        **{"kind": "gaussian", "arms": ["a", "b"], "means": {"normal": [0, 1]}, "sd": [1, 2]},
        **{"changes": [{"at": 3, "means": [0, 1], "gradual": True}], "walk": 0.1, "delay": 1, "batch": 2},
    },
    "policies": [
        {"use": "ucb:c=1", "params": {"c": [1, 2]}, "warmup": 2, "terms": {"bonus": "c"}, "fold": {"window": 5}},
        {
            **{"name": "own", "about": "", "select": "sample", "posterior": "normal(x, 1)", "explore": "e"},
            **{"initial": 1, "rewards": "any", "terms": {"x": "mean"}, "fold": {"discount": "e"}},
            "params": {"e": {"default": 0.5, "min": 0, "max": 1, "above": 0}},
        },
    ],
}
ODD = [None, True, 0, -1, 0.5, 10**400, float("nan"), float("inf"), "", "n", "a:b", "~nobody-at-all/a", [], [[]], {}]
ODD += [[1], ["a"], {"a": 1}, {"uniform": 1}, datetime.date(2020, 1, 1)]


def places(value, path=()):
    keys = value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ()
    for key in keys:
        yield (*path, key)
        yield from places(value[key], (*path, key))


def assert_refused_or_storable(path, value):
    parent = table = copy.deepcopy(FULL)
    for key in path[:-1]:
        parent = parent[key]
    parent[path[-1]] = value
    try:
        experiment = load_experiment(table)
    except SpecError as error:
        assert str(error)
        return
    for spec in experiment.run_specs():
        assert read_spec(LATEST.spec_text(spec)).spec == spec
        assert LATEST.spec_text(read_spec(LATEST.spec_text(spec)).spec) == LATEST.spec_text(spec)


def test_an_odd_value_in_any_key_is_refused_or_gives_specs_that_read_back_the_same():
    assert len(load_experiment(FULL).policies) == 3
    for path in places(FULL):
        for value in ODD:
            assert_refused_or_storable(path, value)


@settings(max_examples=200)
@given(
    st.sampled_from(list(places(FULL))),
    st.recursive(
        st.floats() | st.integers() | st.text("abc01:=,.-\x00é ", max_size=8),
        lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.text(max_size=2), inner, max_size=2),
        max_leaves=3,
    ),
)
def test_so_is_a_random_value(path, value):
    assert_refused_or_storable(path, value)
