import re

import attrs
import numpy as np
import pytest

from banditlog import SpecError, load_experiment, load_policy, policy_text
from banditlog.spec.run import RunSpec
from banditlog.store.formats import LATEST, read_spec


def defaults(policy):
    return {name: param.default for name, param in policy.params.items()}


def policies_of(*tables):
    environment = {"kind": "bernoulli", "probabilities": [0.5]}
    return load_experiment({"horizon": 1, "environment": environment, "policies": tables}).policies


def test_the_documented_defaults_hold():
    found = [defaults(load_policy(name)) for name in ("epsilon-greedy", "softmax", "ucb")]
    assert found == [{"epsilon": 0.1}, {"tau": 0.1}, {"c": 2}]


def test_every_way_of_setting_a_param_gives_the_same_policy():
    ways = ["ucb:c=0.5", " UCB : c = .5 ", {"use": "ucb", "params": {"c": 0.5}}, {"use": "ucb:c=0.5"}]
    ways.append({"use": "ucb:c=7", "params": {"c": 0.5}})
    expected = load_policy("ucb", c=0.5)
    assert (expected.name, defaults(expected)) == ("ucb:c=0.5", {"c": 0.5})
    for way in ways:
        assert load_policy(way) == policies_of(way)[0] == expected


@pytest.mark.parametrize(
    ("given", "name"),
    [
        ("ucb:c=2", "ucb"),
        ("greedy:warmup=0,initial=5", "greedy:warmup=0,initial=5"),
        ("thompson:explore=0.05", "thompson:explore=0.05"),
        ("discounted-ucb:xi=1,gamma=0.9", "discounted-ucb:gamma=0.9,xi=1"),
    ],
)
def test_a_name_shows_what_differs_from_the_defaults_and_loads_the_same_policy(given, name):
    assert load_policy(given).name == name
    assert load_policy(name) == load_policy(given)


def test_a_printed_policy_is_a_file_that_takes_settings_too(tmp_path):
    path = tmp_path / "copy.toml"
    path.write_text(policy_text("ucb"))
    assert load_policy(path) == load_policy(str(path)) == load_policy("ucb")
    assert load_policy(f"{path}:c=1") == load_policy("ucb:c=1")


def test_a_file_without_a_name_is_called_after_itself(tmp_path):
    (tmp_path / "mine.toml").write_text('score = "mean"')
    assert load_policy(tmp_path / "mine.toml").name == "mine"


def test_overriding_one_term_keeps_the_others():
    policy = load_policy({"use": "moss", "terms": {"bonus": "c * sqrt(log_term / n)"}, "params": {"c": 0.7}})
    assert policy.terms == {"log_term": load_policy("moss").terms["log_term"], "bonus": "c * sqrt(log_term / n)"}


def test_a_new_param_may_serve_a_setting_alone():
    found = policies_of({"use": "moss", "warmup": "h", "params": {"h": [1, 3]}})
    assert [policy.setting(policy.warmup) for policy in found] == [1, 3]


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ("mos", "unknown policy 'mos'; did you mean 'moss'?"),
        ("epsilon_greedy", "did you mean 'epsilon-greedy'?"),
        ("epsilon-greedy:epsilon=1.5", "params.epsilon: must be a number from 0 to 1, not 1.5"),
        ("epsilon-greedy:epsilon=-0.1", "params.epsilon: must be a number from 0 to 1, not -0.1"),
        ("epsilon-greedy:epsilon=nan", "params.epsilon: must be a number from 0 to 1, not nan"),
        ("softmax:tau=0", "params.tau: must be above 0"),
        ("softmax:tau=-1", "params.tau: must be above 0"),
        ("softmax:tau=inf", "params.tau: must be a finite number"),
        ("softmax:Tau=1", "unknown param 'Tau'; did you mean 'tau'?"),
        ("ucb:explore=0.1,cc=1", "unknown param 'cc'; did you mean 'c'?"),
        ({"use": "moss", "terms": {"bonsu": "1"}}, "terms: unknown term 'bonsu'; did you mean 'bonus'?"),
        ("ucb:c=1,c=2", "sets c twice"),
        ("ucb:c", "write each setting as name=number"),
        ("ucb:c=0,5", "write each setting as name=number"),
        ("explore-then-commit:h=1.5", "warmup (params.h): must be a whole number"),
        ({"use": "ucb", "params": {"c": [1, 2]}}, "one policy is needed here, not a grid"),
        (7, "must be a name, a path or a table, not 7"),
    ],
    ids=str,
)
def test_a_bad_name_or_setting_is_refused_and_never_ignored(given, message):
    with pytest.raises(SpecError, match=re.escape(message)):
        load_policy(given)


@pytest.mark.parametrize("values", [[1, 2], (1, 2), range(1, 3), np.array([1.0, 2.0])], ids=type)
def test_lists_of_params_are_a_grid_of_all_their_combinations(values):
    found = policies_of({"use": "sliding-window-ucb", "params": {"window": [10, 1000], "xi": values}})
    points = [(window, xi) for window in (10, 1000) for xi in (1, 2)]
    assert [tuple(defaults(policy).values()) for policy in found] == points
    assert [policy.name for policy in found] == [f"sliding-window-ucb:window={w},xi={xi}" for w, xi in points]


def test_every_point_of_a_grid_is_held_to_the_bounds():
    with pytest.raises(SpecError, match=r"policies\[0\]\.params\.epsilon: must be a number from 0 to 1, not 2"):
        policies_of({"use": "epsilon-greedy", "params": {"epsilon": [0.5, 2]}})


def test_a_grid_that_is_too_large_is_refused_before_it_is_expanded():
    with pytest.raises(SpecError, match="a grid may have at most 10,000 points"):
        policies_of({"score": "a + b + c", "params": dict.fromkeys("abc", range(1000))})


@pytest.mark.parametrize("name", ["mine", "x" * 500])
def test_a_repeat_is_dropped_and_another_policy_of_the_same_name_is_numbered(name):
    found = policies_of(*({"name": name, "score": score} for score in ("mean", "mean", "total")))
    assert [(policy.name, policy.score) for policy in found] == [(name, "mean"), (name[:498] + "~2", "total")]


@pytest.mark.parametrize(
    ("table", "name"),
    [
        ({"use": "ucb1", "terms": {"bonus": "0"}}, "ucb1:bonus=0"),
        ({"use": "ucb1", "score": "mean - bonus"}, "ucb1:score=mean - bonus"),
        ({"use": "ucb1", "select": "softmax", "warmup": 2}, "ucb1:warmup=2,select=softmax"),
        ({"use": "ucb1", "rewards": "any"}, "ucb1:rewards=any"),
        ({"use": "ucb1", "terms": {"bonus": "c / n"}, "params": {"c": 3}}, "ucb1:c=3,bonus=c / n"),
        ({"use": "thompson", "fold": {"window": 100}}, "thompson:window=100"),
        ({"use": "thompson", "fold": {"window": "window"}, "params": {"window": 9}}, "thompson:window=9"),
        ({"use": "thompson", "posterior": "beta(1, 1)"}, "thompson:posterior=beta(1, 1)"),
        ({"use": "discounted-thompson", "fold": {}}, "discounted-thompson:fold=none"),
    ],
    ids=str,
)
def test_a_policy_with_another_rule_says_so_in_its_name_and_drops_the_citation(table, name):
    policy = load_policy(table)
    assert (policy.name, policy.about) == (name, f"A variant of {table['use']}")
    assert load_policy(policy) == policy


def test_a_variant_keeps_the_name_and_about_that_it_is_given():
    variant = {"use": "ucb1", "terms": {"bonus": "0"}}
    named, described = load_policy(variant | {"name": "mine"}), load_policy(variant | {"about": "No bonus"})
    assert (named.name, named.about) == ("mine", "A variant of ucb1")
    assert (described.name, described.about) == ("ucb1:bonus=0", "No bonus")


def test_the_same_rule_keeps_its_name_and_citation():
    respelt = load_policy({"use": "ucb1", "score": "(mean+bonus)", "rewards": "UNIT"})
    assert (respelt.name, respelt.about) == ("ucb1", load_policy("ucb1").about)
    assert load_policy("ucb:c=1,explore=0.1,warmup=2,initial=1").about == load_policy("ucb").about


def test_an_edited_copy_of_a_built_in_does_not_pass_for_it(tmp_path):
    path = tmp_path / "mine.toml"
    edited = policy_text("ucb").replace("c * sqrt(log(step + 1) / n)", "c / n")
    path.write_text(edited)
    assert (load_policy(path).name, load_policy(path).about) == ("ucb:bonus=c / n", "A variant of ucb")
    assert load_policy(f"{path}:c=1").name == "ucb:c=1,bonus=c / n"
    path.write_text(edited.replace('name = "ucb"', 'name = "mine"'))
    assert (load_policy(path).name, load_policy(path).about) == ("mine", "A variant of ucb")


def test_a_copy_with_another_default_keeps_its_name(tmp_path):
    (path := tmp_path / "mine.toml").write_text(policy_text("ucb").replace("default = 2", "default = 1"))
    assert (load_policy(path).name, load_policy(path).about) == ("ucb", load_policy("ucb").about)


def test_a_stored_spec_keeps_the_name_that_it_was_logged_with():
    spec = RunSpec("live", "shop", ("a", "b"), (0, 1), attrs.evolve(load_policy("ucb1"), terms={"bonus": "0"}))
    assert read_spec(LATEST.spec_text(spec)).spec.policy == spec.policy
