"""`audit`, and the strategies that share its regimes."""

import subprocess
import sys
from functools import partial

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import jaxlr
from jaxlr.check import audit, check_gradient, strategies
from jaxlr.check.regimes import EXTRAS, REGIMES
from scripts.planted import known
from scripts.planted_bugs import BUGS, plant
from tests.check.examples import example, plain, textbook

BLOCKS = ["row blocks", "feature blocks", "class blocks"]
quick_audit = partial(audit, models="sigmoid", dtypes="float64")


def test_our_own_gradient_passes_a_strict_audit():
    result = audit(jaxlr.manual_gradient, strict=True, extras=(), dtypes="float32")
    assert result and list(result.regimes) == [*REGIMES, *BLOCKS]


@pytest.mark.parametrize("reduction", ["mean", "sum"])
def test_plain_p_minus_y_passes_unless_strict(reduction):
    result = audit(plain, reduction=reduction, extras=EXTRAS, seed=1)
    assert result and set(result.regimes) == {*REGIMES, *BLOCKS, *EXTRAS}
    result = audit(plain, reduction=reduction, strict=True)
    assert result.regimes["ordinary"] and "lost tails" in result.failures["separable"].cause


@pytest.mark.parametrize("name", [name for name, bug in BUGS.items() if not bug.strict])
def test_every_planted_bug_is_caught(name):
    fn = plant(BUGS[name], plain)
    result = audit(fn, dtypes="float64", models="softmax", extras=BUGS[name].needs)
    assert result.verdict == "fail" and not result
    case = next(iter(result.failures.values())).reproducer
    assert check_gradient(fn, *case.arguments, **case.options).verdict == "fail"


def test_an_overflow_reads_differently_from_a_sign_error():
    overflow, sign = (
        audit(plant(BUGS[name], plain), models="softmax", extras=())
        for name in ("exp overflows", "sign flipped")
    )
    assert set(overflow.failures) == {"large logits", "separable"}
    assert "right on ordinary input" in str(overflow) and "overflow" in str(overflow)
    assert set(sign.failures) == set(sign.regimes) and "right on" not in str(sign)


def test_only_the_models_and_dtypes_that_it_supports_reach_the_function():
    libraries = set()

    def narrow(params, X, y):
        libraries.add(type(X))
        assert params.coef.ndim == 1 and X.dtype == np.float32
        return plain(params, X, y)

    result = audit(narrow, models="sigmoid", dtypes=[np.float32])
    assert result and "many classes" not in result.regimes
    assert "raised AssertionError" in str(audit(narrow))
    assert libraries == {np.ndarray}


def test_a_function_for_one_model_gets_a_hint_and_a_wrong_one_does_not():
    softmax_only = known.in_weights(known.residual)
    assert "models='softmax'" in str(audit(softmax_only, dtypes="float64"))
    assert audit(plant(BUGS["sign flipped"], plain), dtypes="float64", extras=()).hint is None


@pytest.mark.parametrize("dtype", ["float64", "float32"])
@pytest.mark.parametrize(
    ("name", "regime"),
    [
        ("last rows dropped, in the weights", "row blocks"),
        ("full last block skipped, in the weights", "row blocks"),
        ("last_features_dropped", "feature blocks"),
        ("last classes not in the sum, in the logits", "class blocks"),
    ],
)
def test_a_bug_at_the_edge_of_a_block_fails_in_its_own_regime_alone(name, regime, dtype):
    (bug,) = (bug for bug in known.BUGS if bug.code.__name__ == name)
    layout = "logits" if bug.kind == "logits" else "params"
    result = audit(partial(bug.code, bug=True), models="softmax", dtypes=dtype, layout=layout)
    assert list(result.failures) == [regime]


def test_the_textbook_layout_is_audited():
    assert audit(textbook, layout="textbook", extras="soft_labels")


def test_the_stated_reduction_and_penalty_are_the_ones_checked():
    summed = partial(plain, reduction="sum")
    assert "factor of n" in quick_audit(summed).regimes["ordinary"].cause
    assert quick_audit(summed, reduction="sum")
    assert quick_audit(lambda params, X, y: plain(params, X, y, l2=0.3), l2=0.3)
    assert quick_audit(
        lambda params, X, y, l2, reduction: plain(params, X, y, l2=l2, reduction=reduction)
    )


def test_kwargs_promise_only_the_options_that_they_act_on():
    def deaf(*arguments, **options):
        return plain(*arguments)

    assert "l2" in quick_audit(lambda *arguments, **options: plain(*arguments, **options)).regimes
    assert "not tested: sample_weight, offset, l2" in str(result := quick_audit(deaf)) and result
    assert list(quick_audit(deaf, extras="l2").failures) == ["l2"]


def test_the_seed_decides_the_cases():
    fn = plant(BUGS["sign flipped"], plain)
    reports = [str(audit(fn, models="sigmoid", seed=seed)) for seed in (0, 0, 1)]
    assert reports[0] == reports[1] != reports[2]


@pytest.mark.parametrize("options", [{"models": "probit"}, {"models": ()}, {"dtypes": "int8"}])
def test_unknown_choices_are_refused(options):
    with pytest.raises(ValueError, match="choose among"):
        audit(plain, **options)


@pytest.mark.parametrize("regime", REGIMES)
def test_each_regime_generates_what_its_name_says(regime):
    for model in REGIMES[regime].models:
        case = example(regime, model, severity=1)
        assert regime in check_gradient(plain, *case.arguments).regime


@pytest.mark.parametrize("regime", REGIMES)
@given(data=st.data())
def test_each_regime_is_a_strategy_that_obeys_its_options(regime, data):
    strategy = getattr(strategies, regime.replace(" ", "_"))
    case = data.draw(strategy(models="softmax", dtypes="float32", extras="l2", reductions="sum"))
    assert case.is_softmax and case.X.dtype == case.params.coef.dtype == np.float32
    assert set(case.options) == {"l2", "reduction"} and np.isfinite(case.params.coef).all()


def test_only_the_strategies_need_hypothesis():
    code = "import sys; sys.modules['hypothesis'] = None\n"
    code += "import jaxlr.check; print(1); jaxlr.check.strategies"
    run = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert run.stdout.strip() == "1" and "extra 'check'" in run.stderr.splitlines()[-1]
