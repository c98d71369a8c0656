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
