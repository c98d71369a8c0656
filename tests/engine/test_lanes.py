"""Repetitions that advance together in lanes are, to the bit, those that advance alone."""

import pickle

import pytest

import banditlog
from banditlog.compiling.lanes import LANES
from banditlog.engine.simulation import Simulation, most_lanes
from banditlog.errors import FormulaError
from banditlog.store import formats
from banditlog.store.formats import format1
from tests.engine.test_digests import GOLDEN, POLICIES, WORLDS

REPETITIONS = [3 * each + 1 for each in range(LANES + 3)]  # the second group has spare lanes
THREE = {"kind": "bernoulli", "probabilities": [0.1, 0.5, 0.55]}
EVERY_OPERATION = (
    "(mean if n > 3 and not total <= 1 or pulls == 2 else -mean) + (n != 4) + (2 <= n < 9) - (+n >= best(n))"
    " + n // 3 % 2 + abs(floor(total / 2) - 1) + min(n, 5, t) ** mean + n ** -2 + max(log(n), exp(mean)) / sum(n)"
    " + sum(n > 2) * mean"
)


def spec_of(policy, world=THREE, horizon=300, **more):
    study = {"name": "trial", "horizon": horizon, "environment": world, **more}
    [spec] = banditlog.load_experiment(study, policies=[policy]).run_specs()
    return spec


def all_of(simulation):
    """Every bit that it gives, with a pause in which it goes to another worker."""
    first = simulation.advance(77)
    simulation = pickle.loads(pickle.dumps(simulation)).copy()
    rest = simulation.advance(simulation.spec.events - 77)
    assert simulation.finished
    state = simulation.snapshot(LANES + 1)
    arrays = [first, rest, simulation.curves(), simulation.tallies(), state.arms, state.window]
    return [simulation.steps, *(array.tobytes() for array in arrays)]


def assert_lanes_change_nothing(spec):
    assert all_of(Simulation(spec, REPETITIONS, LANES)) == all_of(Simulation(spec, REPETITIONS))


@pytest.mark.parametrize("name", [name for name in GOLDEN if not name.startswith("clicks")])
def test_lanes_give_the_golden_digests(name):
    world, policy = name.split("/")
    spec = spec_of({"name": policy} | POLICIES[policy], WORLDS[world], 5000, name=world, seed=2**63 + 1)
    events = Simulation(spec, range(LANES)[::-1], LANES).advance(spec.events)[-2:-1]
    [last] = format1.extended([formats.read_spec(format1.spec_text(spec)).origin(1)], 0, events)
    assert last.digest.hex()[:16] == GOLDEN[name]


@pytest.mark.parametrize("policy", ["epsilon-greedy", "softmax", "ucb1", "thompson", "exp3", "uniform"])
@pytest.mark.parametrize("late", [{}, {"delay": 11, "batch": 4}])
def test_a_built_in_policy_gives_the_same_in_lanes(policy, late):
    assert_lanes_change_nothing(spec_of(policy, THREE | late))


def test_hundreds_of_arms_give_the_same_in_lanes():
    world = {"kind": "bernoulli", "probabilities": {"uniform": [0, 1]}, "arms": 300, "batch": 7}
    assert_lanes_change_nothing(spec_of("ucb1:warmup=2", world, horizon=700))


@pytest.mark.parametrize("arms", [9, 16, 41])
@pytest.mark.parametrize("late", [{}, {"delay": 60, "batch": 4}])
@pytest.mark.parametrize(
    "policy",
    [
        "greedy",
        "epsilon-greedy",
        "softmax",
        "thompson",
        "thompson:warmup=1",
        "gaussian-thompson",
        "explore-then-commit:h=2",
        {"name": "own", "score": "inf if mean > 0.9 and n > 5 else -inf"},
        {"name": "own", "score": "(mean - 0.5) * 0", "select": "softmax"},  # zeros of either sign
    ],
)
def test_a_run_that_takes_many_arms_at_once_gives_the_same_as_lanes_that_take_them_in_turn(policy, late, arms):
    world = {"kind": "bernoulli", "probabilities": {"uniform": [0, 1]}, "arms": arms}
    assert_lanes_change_nothing(spec_of(policy, world | late))


@pytest.mark.parametrize(
    "policy", [{"score": "sqrt(-1) if arm >= 18 else mean"}, {"posterior": "beta(1 if arm < 18 else -1, 1)"}]
)
def test_of_many_arms_the_first_that_fails_is_named(policy):
    world = {"kind": "bernoulli", "probabilities": [0.5] * 21, "arms": [f"arm-{number}" for number in range(21)]}
    with pytest.raises(FormulaError, match="arm-18"):
        Simulation(spec_of({"name": "own"} | policy, world), [0]).advance(300)


@pytest.mark.parametrize(
    "policy",
    [
        {"score": EVERY_OPERATION},
        {"score": "floor(3 * mean) * inf if mean > 0.4 else -inf", "explore": "1 / (2 + best(total))", "warmup": 3},
        {"score": "inf if mean > 0.6 else mean", "select": "softmax"},
        {"score": "floor(4 * mean) + bias", "select": "weights", "params": {"bias": {"1": 0.5}}},
    ],
)
def test_any_formula_gives_the_same_in_lanes(policy):
    assert_lanes_change_nothing(spec_of({"name": "own"} | policy))


@pytest.mark.parametrize(
    "policy",
    [
        {"score": "sqrt(7 - total)"},
        {"score": "mean", "explore": "best(total) / 8"},
        {"score": "7 - total if total > 5 else 9", "select": "weights"},
        {"score": "best(total) < 8", "select": "weights"},
        {"posterior": "beta(8 - total, 1)"},
    ],
)
def test_a_formula_that_fails_in_one_lane_is_refused_as_it_is_in_that_run_alone(policy):
    spec, alone = spec_of({"name": "own"} | policy, horizon=5000), {}
    for repetition in range(LANES):
        simulation = Simulation(spec, [repetition])
        with pytest.raises(FormulaError) as raised:
            simulation.advance(spec.events)
        alone[str(raised.value)] = simulation.steps[0]
    assert len(set(alone.values())) > 1
    with pytest.raises(FormulaError) as raised:
        Simulation(spec, range(LANES), LANES).advance(spec.events)
    assert alone[str(raised.value)] == min(alone.values())


def test_runs_that_fall_out_of_step_or_need_a_quadrature_have_one_lane():
    assert most_lanes(spec_of("ucb1", THREE | {"delay": 5})) == LANES
    assert most_lanes(spec_of("ucb1", THREE | {"delay": {"exponential": 5}})) == 1
    assert most_lanes(spec_of("ucb1", THREE | {"delay": 5, "wait": 9})) == 1
    assert most_lanes(spec_of("top-two-thompson")) == 1
