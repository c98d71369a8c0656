import json
import os
import subprocess
import sys

import pytest

import banditlog
from banditlog.compiling import cache

# A process asks the cache for each piece of code once, so whatever it asks for after `warm` is what `warm` left out.
AFTER_WARMING = """
import shlex, sys
from banditlog.cli import cli
from banditlog.compiling.cache import CodeCache

def refuse(cache, signature, context):
    sys.exit(f"{line}: warm left out {cache.identity} for {signature}")

assert not cli(["warm", "--policy", "mine.toml", "--json"], standalone_mode=False)
CodeCache.load_overload, sys.stdout = refuse, sys.stderr
for line in sys.argv[1:]:
    assert not cli(shlex.split(line), standalone_mode=False), line
"""
MINE = 'name = "mine"\nscore = "mean + 3 / (n + 2)"\n'
CLICKS = """
name = "clicks"
horizon = 300
policies = ["discounted-thompson", "top-two-thompson"]
environment = { kind = "bernoulli", probabilities = [0.2, 0.4], delay = { exponential = 5 }, wait = 20 }
"""
TRIALS = """
horizon = 300
repetitions = 40
policies = ["thompson"]
environment = { kind = "binomial", trials = 50, probabilities = [0.2, 0.4], batch = 10 }
"""
MANY = """
horizon = 50
policies = ["gaussian-thompson"]
environment = { kind = "gaussian", arms = 20, means = { normal = [0, 1] } }
"""
SALES = """
name = "sales"
horizon = 300
repetitions = 40
policies = ["gaussian-thompson", "softmax", "mine.toml"]
environment = { kind = "gaussian", means = [0, 1, 2], sd = 1, walk = 0.01 }
"""
LATE = """
name = "late"
horizon = 500
policies = ["mine.toml"]
environment = { kind = "bernoulli", probabilities = [0.2, 0.4], delay = 5 }
"""
FEATURES = """
name = "features"
horizon = 300
policies = ["linucb", "squarecb", "ucb1"]
environment = { kind = "logistic", arms = 3, features = 4, delay = 3, wait = 9 }
"""
VISITS = "shop,size,best\n" + "x,1,a\ny,2,b\nx,3,b\n" * 9
WITH_CONTEXTS = ("features/linucb", "features/ucb1", "visits/ucb1:by=shop", "home", "shops")
LINES = [
    "run moss-vs-ucb1 --horizon 5000",
    "run clicks.toml",
    "run many.toml",
    "run sales.toml --keep digests",
    "run late.toml",
    "run late.toml --keep digests --seed 1 --repetitions 1001 --jobs 1",
    "run moss-vs-ucb1 --keep digests --horizon 1000 --repetitions 1009 --jobs 1",
    "run trials.toml --keep digests",
    "run sutton-barto-2.5 --keep digests --horizon 20 --jobs 1",
    "run garivier-moulines-periodic --keep digests --horizon 20 --jobs 1",
    "compare sales",
    "start shop --policy mine.toml --arms a,b,c --wait 10m",
    "start split --policy weights:a=0.9,b=0.1 --arms a,b --wait never",
    "decide split",
    "decide shop --key first --unit visitor",
    "decide shop --exclude a",
    "reward shop first 1",
    "arms shop --add d --policy kl-ucb",
    "expire shop",
    "run features.toml",
    "run --table visits.csv --label best --policy ucb1:by=shop --policy linear-epsilon-greedy",
    "start home --policy squarecb --arms a,b --wait 10m --feature size=0..9",
    "start shops --policy kl-ucb:by=shop --arms a,b --wait never",
    *(
        f"""decide {run} --key {key} --context '{{"shop": "x", "size": 3}}'"""
        for run in ("home", "shops")
        for key in "kl"
    ),
    "reward home k 1",
    "reward shops k 1",
    "export clicks/discounted-thompson logged.csv",
    "import logged.csv",
    *(
        line.format(run)
        for run in ("1", "clicks/discounted-thompson", "sales/softmax", "shop", "logged", *WITH_CONTEXTS)
        for line in ("events {}", "state {}", "conclude {}", "explain {} 1", "replay {}")
    ),
    "rescore 1 --policy uniform --policy ucb1",
    "rescore logged --policy always:0 --policy epsilon-greedy --horizon 10",
    "audit",
]


def test_after_warm_no_command_compiles(tmp_path):
    files = {"mine.toml": MINE, "clicks.toml": CLICKS, "sales.toml": SALES, "late.toml": LATE, "trials.toml": TRIALS}
    files |= {"features.toml": FEATURES, "visits.csv": VISITS, "many.toml": MANY}
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    settings = os.environ | {"BANDITLOG_LOG": "banditlog.db"}
    arguments = [sys.executable, "-c", AFTER_WARMING, *LINES]
    done = subprocess.run(arguments, cwd=tmp_path, env=settings, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-2000:]
    assert json.loads(done.stdout) == {"folder": str(cache.cache_folder())}


def test_warm_refuses_a_policy_that_does_not_exist(run_cli):
    assert "nonesuch" in run_cli("warm", "--policy", "nonesuch", status=1).stderr


def test_warm_says_so_if_nothing_could_be_kept(monkeypatch):
    monkeypatch.setenv("BANDITLOG_CACHE", os.devnull)
    monkeypatch.setenv("TMPDIR", os.devnull)
    monkeypatch.setattr("platformdirs.user_cache_dir", lambda _: os.devnull)
    with pytest.raises(banditlog.BanditlogError, match="set BANDITLOG_CACHE"):
        banditlog.warm()


def test_ucb1_on_clicks_needs_no_sampler_and_no_quadrature(tmp_path):
    script = """
import banditlog
from banditlog.engine import environment, log_quadrature, posteriors, quadrature, running_quadrature

log = banditlog.Log("banditlog.db")
log.run("moss-vs-ucb1", horizon=100)
log.explain(2, 50), log.audit(), log.rescore(2, "uniform", "ucb1")
log.start("shop", policy="ucb1", arms=2, wait=600).decide()
samplers = [environment._draw_binomial, posteriors._draw_plainly, posteriors._draw_in_logs]
for routine in [*samplers, quadrature._integrate, running_quadrature._integrate, log_quadrature.integrate_in_logs]:
    assert not routine.signatures, routine
"""
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)
