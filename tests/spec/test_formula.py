import ast
import json
import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from banditlog import SpecError, load_experiment, load_policy
from banditlog.engine import codegen
from banditlog.spec import limits
from banditlog.spec.formula import ARM_VARIABLES, RUN_VARIABLES
from banditlog.store.formats import LATEST, read_spec

FOREIGN = [
    *["mean.real", "().__class__", "n.conjugate()", "__import__('os')", "import os", "open('x', 'w')", "eval('1')"],
    *["lambda: 1", "(lambda: 1)()", "[n for n in t]", "(x := 1)", "n[0]", "[1]", "(1, 2)", "{1: 2}", "{1}", "'text'"],
    *["f'{n}'", "b'1'", "1j", "None", "True", "...", "log(*n)", "log(x=1)", "log(**n)", "log(n)(n)", "log", "n(1)"],
    *[
        "n @ n",
        "n << 1",
        "n | 1",
        "~n",
        "n is n",
        "n in n",
        "await n",
        "(yield)",
        "1; 2",
        "n = 1",
        "1\x00",
        "\ud800",
        "",
    ],
]


@pytest.mark.parametrize("text", FOREIGN, ids=ascii)
def test_what_is_not_arithmetic_is_refused_in_every_key_that_takes_a_formula(text):
    for key, policy in {
        "score": {"score": text},
        "explore": {"score": "mean", "explore": text},
        "terms.unused": {"score": "mean", "terms": {"unused": text}},
        "posterior": {"posterior": f"beta(1, ({text}))"},
    }.items():
        with pytest.raises(SpecError, match=f"^policy: {key}: "):
            load_policy(policy)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("meen", "unknown name 'meen'; did you mean 'mean'?"),
        ("N", "an arm's number of rewards is n"),
        ("sqr(n)", "unknown function 'sqr'; did you mean 'sqrt'?"),
        ("ln(n)", "write log, not ln"),
        ("n ^ 2", "write ** for a power"),
        ("math.log(n)", "attribute access at column 1"),
        ("log(n, 2)", "log takes 1 argument(s), not 2"),
        ("max(mean)", "max takes 2 or more"),
        ("mean # why", "a comment belongs outside"),
        ("mean +", "is not a formula"),
        ("1e999", "write inf for infinity"),
        ("9" * 400, "too large"),
        ("-" * 1999 + "1", "nested at most 60 deep"),
        ("1+" * 999 + "1", "nested at most 60 deep"),
        ("(" * 900 + "1" + ")" * 900, "nested"),
        ("n" + " " * 2000, "at most 2,000 characters"),
    ],
    ids=lambda text: text[:20],
)
def test_a_mistake_in_a_formula_gets_a_message_that_helps(text, message):
    with pytest.raises(SpecError, match=re.escape(message)):
        load_policy({"score": text})


def test_nesting_is_allowed_up_to_its_limit():
    deepest = "abs(" * limits.FORMULA_DEPTH + "n" + ")" * limits.FORMULA_DEPTH
    assert load_policy({"score": deepest}).score == deepest
    with pytest.raises(SpecError, match="nested at most"):
        load_policy({"score": f"abs({deepest})"})


def test_a_formula_may_run_over_several_lines():
    assert load_policy({"score": "\n  mean\r\n\t+ 1 / n\n"}).score == "mean + 1 / n"


def test_a_formula_in_a_stored_spec_is_checked_and_never_run(tmp_path):
    stored = json.loads(LATEST.spec_text(load_experiment("moss-vs-ucb1").run_specs()[0]))
    stored["policy"]["terms"]["bonus"] = f"open({str(tmp_path / 'written')!r}, 'w')"
    with pytest.raises(SpecError, match=r"stored spec: policy\.terms\.bonus: unknown function 'open'"):
        read_spec(json.dumps(stored))
    assert not list(tmp_path.iterdir())


SOUND = st.sampled_from(["n", "mean", "t", "inf", "1", "0x1f", "1e-3", "1_0.", "\uff4d\uff45\uff41\uff4e", "exec"])
SHAPES = ["{} + {}", "({}) ** ({})", "{} if {} else 1", "not {} < {}", "max({}, {})", "best({}) * sum({})", "{}\n-{}"]
SHAPES += ["{}.{}", "{}({})", "{}[{}]", "{} {}", "{}\\\n{}", "{}) + ({}"]
FORMULAS = st.recursive(
    SOUND | SOUND | SOUND | st.sampled_from(FOREIGN) | st.text(max_size=3),
    lambda inner: st.builds(str.format, st.sampled_from(SHAPES), inner, inner),
    max_leaves=6,
)
GENERATED_NAMES = re.compile(
    r"v\d+|a|size|inputs|outputs|scalars|range|inf|abs|floor|sqrt|log|exp|power|kl|kl_upper|maximum|minimum|pick"
    r"|each_lane|where|neg|nan|as_double"
)
GENERATED_SYNTAX = (
    *(ast.Assign, ast.For, ast.Name, ast.Constant, ast.Subscript, ast.Call, ast.BinOp, ast.UnaryOp, ast.Compare),
    *(ast.operator, ast.unaryop, ast.cmpop, ast.expr_context),
)


@settings(max_examples=1000)
@given(FORMULAS | st.text())
def test_any_text_is_refused_in_one_line_or_becomes_code_that_only_does_arithmetic(text):
    try:
        policy = load_policy({"score": text, "params": {"exec": 1}})
    except SpecError as error:
        assert str(error).startswith("policy: score: ") and str(error).isprintable()
        return
    source = codegen.source(list(policy.trees.items()), ["", *ARM_VARIABLES], [*RUN_VARIABLES, "exec"])
    assert source.startswith(codegen.HEADER)
    *_, function = ast.parse(source).body
    assert function.name == "formulas"
    for node in (node for statement in function.body for node in ast.walk(statement)):
        assert isinstance(node, GENERATED_SYNTAX)
        assert not isinstance(node, ast.Name) or GENERATED_NAMES.fullmatch(node.id)
        assert not isinstance(node, ast.Constant) or type(node.value) in (int, float)
