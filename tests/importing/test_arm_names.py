"""One arm that is spelled in several ways, and rows that name no arm."""

import pytest

from banditlog import BanditlogError


@pytest.mark.parametrize("other", ["café noir ", "\u00a0café noir", "cafe\u0301 noir", "café\u00a0 noir\u200b"])
def test_spaces_and_unicode_forms_make_no_second_arm(table, log, other):
    run = table({"arm": [other, "café noir", "b"], "reward": [1, 0, 0]}, arms=[other]).run
    assert log.spec(run).arms == ("b", "café noir")


def test_a_name_is_tidied_but_keeps_its_inner_spaces_if_it_has_one_spelling(table, read):
    assert read(table({"arm": [" e\u0301", "a  b"], "reward": [1, 0]}), "arm") == ["é", "a  b"]


def test_lists_of_arms_and_options_find_an_arm_under_any_spelling(load, read):
    lines = '{"arm":"a ","reward":1,"propensity":0.2,"excluded":[" b"]}\n{"arm":"b","reward":1,"propensity":0.2}'
    imported = load(lines, "x.jsonl", propensity_of=" a")
    assert read(imported, "arm", "propensity", "excluded") == [("a", 0.2, ["b"]), ("b", 0.8, None)]
    assert "'b' and ' b' were read as one arm" in " ".join(imported.remarks)


@pytest.mark.parametrize("twins", [["Red", "red"], ["É", "e\u0301 "], ["x²", "x2"]])
def test_names_that_differ_only_in_case_need_exact_names(table, log, twins):
    columns = {"arm": twins, "reward": [1, 0]}
    with pytest.raises(BanditlogError, match=r"differ only in .* `exact_names=True`") as caught:
        table(columns)
    assert caught.value.code == "ambiguous"
    assert len(log.spec(table(columns, exact_names=True).run).arms) == 2


def test_a_declared_arm_in_another_case_is_no_second_arm(refusal):
    assert "'red' and 'Red' differ only in letter case" in refusal("arm,reward\nred,1\n", arms=["Red"])


@pytest.mark.parametrize("file", ["out.csv", "out.jsonl", "out.parquet"])
def test_an_export_of_arms_that_are_nearly_alike_imports_back(log, read, tmp_path, file):
    live = log.start("x", policy="uniform", arms=["red", "Red", "é", "e\u0301", "a b", "a  b"], wait=None, seed=1)
    live.decide_many(20, exclude=["e\u0301"])
    live.decide_many(40)
    log.export("x", tmp_path / file)
    back = log.import_data(tmp_path / file, exact_names=None if "parquet" in file else True)
    assert read(back, "arm", "excluded") == read("x", "arm", "excluded")


def test_an_escaped_name_is_never_split_from_the_same_name_in_a_list(refusal, small_blocks):
    text = "arm,reward,excluded\n" + 'a,1,"[""b ""]"\n' * 20 + "'b ,1,\n"
    assert "`exact_names=True`" in refusal(text)


@pytest.mark.parametrize("mark", [None, "", " ", "NA", "None", "nan"])
def test_missed_trials_are_counted_and_make_no_arm(table, log, read, mark):
    imported = table({"arm": ["l", mark, "r", mark], "reward": [1, None, 0, 0], "trial": [1, 2, 3, 4]})
    assert read(imported, "arm", "context") == [("l", {"trial": 1}), ("r", {"trial": 3})]
    assert (log.spec(imported.run).arms, imported.account["without a chosen arm"]) == (("l", "r"), 2)


def test_an_arm_called_na_is_known_by_a_reward_however_late(load, read, small_blocks):
    text = "arm,reward\n" + "NA,\n" * 100 + "EU,0\n"
    assert read(load(text), "arm") == ["EU"]
    assert len(read(load(text + "NA,1\n"), "arm")) == 102
    assert len(read(load(text, arms=["NA"]), "arm")) == len(read(load(text, default_reward=0), "arm")) == 101


def test_an_arm_called_none_stays_if_it_has_a_propensity_or_all_its_rewards(load, read):
    assert read(load("arm,reward,propensity\nnone,,0.5\na,1,0.5\n"), "arm") == ["none", "a"]
    imported = load("arm,reward\nnone,0\na,1\n")
    assert read(imported, "arm") == ["none", "a"]
    assert "'none' was read as an arm" in " ".join(imported.remarks)


@pytest.mark.parametrize("row", [",1,", ",0,0.5"])
def test_a_row_with_a_reward_or_a_propensity_needs_an_arm(refusal, row):
    assert "line 3: the arm is empty" in refusal(f"arm,reward,propensity\na,1,0.5\n{row}\n")
