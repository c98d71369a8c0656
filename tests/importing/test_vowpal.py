import json

import pytest

CORE = ("arm", "reward", "propensity", "excluded")


def test_cb_counts_actions_from_1_and_turns_cost_into_reward(load, read, log):
    lines = (
        "4:2:0.5 'first|user age:30 city=Oslo new | a b\n1:5 2:-1:0.25 4 | x\n\n1 2 | unscored\n| unscored\n1:0:1| x"
    )
    imported = load(lines, format="vw")
    assert read(imported, *CORE) == [("4", -2, 0.5, None), ("2", 1, 0.25, ["3"]), ("1", 0, 1, None)]
    context = {"tag": "first", "user_age": 30, "user_city": "Oslo", "user_features": "new", "features": "a b"}
    assert read(imported, "context")[0] == context
    assert imported.account == {"pulls": 3, "empty": 1, "without a chosen action": 2}
    assert log.spec(imported.run).arms == ("1", "2", "3", "4")


def test_adf_takes_the_position_of_the_labelled_line_and_not_its_number(load, read):
    blocks = "shared | u=tom\n| a=x\n| a=y\n0:-1:0.5 | a=z\n\n\n7:0:0.25 | a=x\n| a=y\n\nshared | u=ann\n| a=x\n"
    imported = load(blocks, format="vw-adf")
    assert read(imported, *CORE) == [("2", 1, 0.5, None), ("0", 0, 0.25, ["2"])]
    assert read(imported, "context") == [{"u": "tom", "a": "z"}, {"a": "x"}]
    assert imported.account == {"pulls": 2, "shared or not chosen": 4, "empty": 3, "without a chosen action": 2}


def event(tags="xyz", **changes):
    fields = {"_label_cost": -1, "_label_Action": 2, "_labelIndex": 1, "a": [2, 1], "p": [0.7, 0.3]}
    return json.dumps(fields | {"c": {"u": {"age": 3}, "_multi": [{"_tag": tag} for tag in tags]}} | changes) + "\n"


def test_dsjson_aligns_p_with_the_ranking_and_accounts_for_what_is_no_decision(load, read):
    lines = event(pdrop=0.75, EventId="e1") + event(_skipLearn=True) + '{"RewardValue": 1, "EventId": "e0"}\n'
    imported = load(lines + event("zx", _label_cost=None, _label_probability=0.6), format="dsjson")
    assert read(imported, *CORE, "key") == [("y", 1, 0.7, None, "e1"), ("x", None, 0.6, ["y"], None)]
    assert read(imported, "context") == [{"u_age": 3, "_weight": 4}, {"u_age": 3}]
    assert imported.account == {"pulls": 2, "never shown (_skipLearn)": 1, "dangling reward": 1}


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        (
            "1:0:0.5 | a\n0:1:0.5 | a\n",
            {"format": "vw"},
            'line 2: `format="vw"` has no shared lines, and actions from 1',
        ),
        ("1:0:0.5 2:1:0.5 | a\n", {"format": "vw"}, "line 1: 2 labels have a probability"),
        ("1:x:0.5 | a\n", {"format": "vw"}, "line 1: label '1:x:0.5' is not"),
        ("1:1:0 | a\n", {"format": "vw"}, "line 1: propensity 0"),
        ("1:0:0.5 | a\n", {"format": "vw", "reward": "cost"}, "fixes what each field means"),
        ("1:0:0.5 | a\n", {"file": "theirs.vw"}, 'give `format="vw"`'),
        ("1:0:0.5 | a\n2:0:0.5 | a\n", {"format": "vw-adf"}, "line 2: a new decision starts here"),
        (event(), {"file": "theirs.json"}, 'give `format="dsjson"`'),
        (event(_outcomes=[]), {"format": "dsjson"}, "line 1: _outcomes marks"),
        (event(_labelIndex=2), {"format": "dsjson"}, "must name one chosen action"),
        (event("x"), {"format": "dsjson"}, "action 2 is not among the 1 candidate(s)"),
        (event(pdrop=1), {"format": "dsjson"}, "pdrop must be"),
    ],
)
def test_what_the_format_does_not_allow_is_refused(refusal, text, options, message):
    assert message in refusal(text, **options)


def plain(**members):
    return json.dumps({"age": 3, "_multi": [{"s": "x"}, {"s": "y"}]} | members) + "\n"


@pytest.mark.parametrize(
    "line",
    [
        plain(_labelIndex=1, _label_Action=0, _label_Cost=-2, _label_PROBABILITY=0.25),
        plain(_labelindex=1, _label={"cost": -2, "Probability": 0.25}),
        plain(_multi=[{}, {"_label": "7:-2:0.25"}]),
        plain(_multi=[{}, {"_label": "sports:-2:0.25"}]),
        plain(_multi=[{}, {"_label": {"Action": 1, "Cost": -2, "Probability": 0.25}}]),
        plain(_multi=[{}, {"_label_cost": -2, "_label_probability": 0.25}]),
        '{"_label_Cost": -2, "_labelIndex": 1, "a": [2, 1], "p": [0.25, 0.75], "c": {"age": 3, "_multi": [{}, {}]}}',
        '{"_label_cost": -2, "_labelIndex": 1, "a": [1, 0], "p": [0.25, 0.75], "c": {"age": 3, "_multi": [{}, {}]}}',
        '{"_label_cost": -2, "a": [1, 0], "p": [0.25, 0.75], "c": {"age": 3, "_multi": [{}, {}]}}',
        '{"a": [2, 1], "c": {"age": 3, "_multi": [{}, {"_label": "0:-2:0.25"}]}}',
        '{"_label": "2:-2:0.25", "age": 3}',
    ],
)
def test_a_json_label_is_read_wherever_and_however_it_is_written(load, read, line):
    assert read(load(line, format="dsjson"), *CORE, "context") == [("2", 2, 0.25, None, {"age": 3})]


def test_the_label_index_alone_places_a_label_that_has_its_probability(load, read):
    line = event(_labelIndex=2, _label_probability=0.1, _label_cost="NaN")
    assert read(load(line, format="dsjson"), *CORE) == [("z", None, 0.1, None)]


def test_json_lines_that_vowpal_wabbit_skips_are_counted(load):
    lines = "checkpoint 7\n" + event() + event("", a=[]) + '{"EventId": "e"}\n' + plain()
    expected = {"pulls": 1, "not an event": 1, "without actions": 2, "without a chosen action": 1}
    assert load(lines, format="dsjson").account == expected


@pytest.mark.parametrize(
    ("line", "message"),
    [
        (plain(_slots=[{}]), "_slots marks"),
        (plain(_label_ca={"cost": 1}), "continuous"),
        (plain(_label_cots=1, _labelIndex=0), "unknown label property 'cots'"),
        (plain(_multi=[{"_label": "1:0:0.5"}] * 2), "only one action can have been chosen"),
        (plain(_label_cost=1, _label_probability=0.5), "must name one chosen action"),
        (plain(), "has no decisions (1 without a chosen action)"),
    ],
)
def test_a_json_label_that_cannot_be_read_is_refused(refusal, line, message):
    assert message in refusal(line, format="dsjson")


def test_an_adf_label_may_name_its_action(load, read):
    blocks = "| a=x\nsports:-1:0.5 | a=y\n\nnews:0:0.25 | a=x\nsports | a=y\n"
    assert read(load(blocks, format="vw-adf"), *CORE) == [("1", 1, 0.5, None), ("0", 0, 0.25, None)]


def test_the_action_of_a_policy_to_evaluate_is_not_a_list_of_actions(load, read, small_blocks):
    imported = load("1 3:0:0.5 | x\n" * 20 + "2 2:1:0.5 | x\n1 1 2:1:0.5 | x\n", format="vw")
    assert read(imported, "excluded") == [None] * 21 + [["3"]]
    assert read(imported, "context")[0] == {"features": "x", "policy_action": "1"}
    assert read(load("1 3:0:0.5 | x\n2 3:0:0.5 | x\n", format="vw"), "excluded") == [["2"], ["1"]]
