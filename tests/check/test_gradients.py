"""`check_gradient` and `assert_gradient`."""

import re
import textwrap
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from scipy.special import expit

import jaxlr
from jaxlr import Params
from jaxlr.check import Textbook, assert_gradient, check_gradient, reference, strategies
from jaxlr.check.matrices import matrices, stack, unstack
from jaxlr.check.regimes import EXTRAS, REGIMES
from jaxlr.check.tolerance import tolerance
from scripts.planted import known
from scripts.planted_bugs import BUGS, plant
from tests.check.examples import example, plain, textbook


def check(fn, case, **options):
    return check_gradient(fn, *case.arguments, **case.options, **options)


def planted(name):
    return plant(BUGS[name], plain)


@pytest.mark.parametrize("regime", REGIMES)
def test_plain_p_minus_y_raises_no_false_alarm(regime):
    loaded = strategies.cases(regime, extras=EXTRAS, reductions=("mean", "sum"))

    @given(strategies.cases(regime) | loaded)
    def holds(case):
        assert_gradient(plain, *case.arguments, **case.options, allow_inconclusive=True)

    holds()


def test_rows_added_one_by_one_onto_a_large_penalty_raise_no_false_alarm():
    def running_total(params, X, y, l2):
        coef, intercept = l2 * params.coef, 0
        for i in range(len(X)):
            row = plain(params, X[[i]], y[[i]])
            coef, intercept = coef + row[0] / len(X), intercept + row[1] / len(X)
        return coef, intercept

    assert check(running_total, example("duplicate rows", severity=1).with_options(l2=1e4))


def test_only_a_pass_is_truthy_or_satisfies_the_assertion():
    easy, saturated = example(), example("separable", severity=1)
    results = [check(plain, easy), check(planted("sign flipped"), easy), check(plain, saturated)]
    assert [result.verdict for result in results] == ["pass", "fail", "inconclusive"]
    assert [bool(result) for result in results] == [True, False, False]
    assert results[0].resolution < 1e-12 and results[2].resolution > 0.01
    with pytest.raises(AssertionError, match=r"(?s)inconclusive.*strict=True"):
        assert_gradient(plain, *saturated.arguments)
    with pytest.raises(AssertionError, match=r"(?s)fail.*sign.*reproduce"):
        assert_gradient(planted("sign flipped"), *easy.arguments, allow_inconclusive=True)


def test_a_gradient_that_underflows_everywhere_proves_nothing():
    assert check_gradient(plain, Params([1e4], 0.0), [[1.0]], [1]).verdict == "inconclusive"


def test_strict_finds_the_tail_that_plain_p_minus_y_loses():
    arguments = Params(np.float32([[20, 0, -1]]), np.zeros(3, "f4")), np.ones((1, 1), "f4"), [0]
    assert check_gradient(plain, *arguments).verdict == "inconclusive"
    assert check_gradient(jaxlr.manual_gradient, *arguments, strict=True)
    result = check_gradient(plain, *arguments, strict=True)
    assert "lost tails" in result.cause and "large logits" in result.regime
    assert (result.worst.got, result.worst.expected) == (0, pytest.approx(-2.8194e-9, rel=1e-4))


@pytest.mark.parametrize(
    ("bug", "regime", "cause"),
    [
        ("sign flipped", "ordinary", "sign"),
        ("sum for mean", "ordinary", "factor of n = 37 too large"),
        ("divided by n twice", "ordinary", "factor of n = 37 too small"),
        ("factor of 2", "scaled columns", "2 times"),
        ("intercept gradient 0", "ordinary", "missing intercept"),
        ("intercept left out of logits", "ordinary", "missing intercept"),
        ("intercept penalised", "ordinary", "penalised intercept"),
        ("intercept summed", "ordinary", "only the intercept"),
        ("penalty dropped", "ordinary", "missing penalty"),
        ("penalty doubled", "ordinary", "wrong penalty"),
        ("weights ignored", "ordinary", "sample_weight is ignored"),
        ("offset ignored", "ordinary", "offset is ignored"),
        ("transposed", "duplicate rows", "transpose"),
        ("last row skipped", "ordinary", "last row"),
        ("labels off by one", "many classes", "labels"),
        ("kink at ties", "zero weights", "kink"),
        ("exp overflows", "large logits", "overflow"),
    ],
)
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_a_failure_names_its_regime_and_cause(bug, regime, cause, dtype):
    case = example(regime, dtype=dtype, severity=0.8, extras=BUGS[bug].needs)
    result = check(planted(bug), case)
    assert result.verdict == "fail" and cause in result.cause
    assert regime in result.regime or BUGS[bug].needs
    assert result.reproducer.X.size < case.X.size / 4
    assert check(planted(bug), result.reproducer).verdict == "fail"


def test_an_error_of_no_known_shape_gets_no_cause():
    assert check(planted("softmax applied twice"), example()).cause is None


def test_clipping_is_named_as_lost_tails():
    clipped = planted("probabilities clipped")
    assert "lost tails" in check(clipped, example("large logits")).cause
    assert "lost tails" in check_gradient(clipped, Params([20.0], 0.0), [[1.0]], [1]).cause


def test_float32_arithmetic_on_float64_input_is_named():
    def narrow(params, X, y):
        return [part.astype("f4") for part in plain(params, X, y)]

    assert "float32 arithmetic" in check(narrow, example()).cause


def test_the_worst_entry_is_named_with_both_values():
    def wrong(params, X, y):
        coef, intercept = plain(params, X, y)
        coef[2:3, 1] += 1e-9
        return coef, intercept

    case = example()
    result, true = check(wrong, case), reference.gradient(*case.arguments).coef[2, 1]
    assert result.worst.name == "coef[2, 1]"
    assert result.worst[1:3] == pytest.approx((true + 1e-9, true), rel=1e-13)
    assert all(str(part) in str(result) for part in result.worst[:3])


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_the_printed_reproducer_rebuilds_the_failure(dtype):
    case = example("infinite logit", dtype=dtype, extras=["sample_weight", "l2"])
    result, names = check(planted("weights squared"), case), {"np": np, "Params": Params}
    exec(textwrap.dedent(str(result).split("reproduce with:\n")[1]), names)
    rebuilt = [names[name] for name in ("params", "X", "y", "options")]
    np.testing.assert_equal(rebuilt, list(result.reproducer))
    assert rebuilt[1].dtype == dtype


def test_one_bad_row_among_many_is_found():
    case = example(shape=(1000, 4, 3))
    case.X[617] = 1e4 * case.params.coef[:, 0]
    assert len(check(planted("exp overflows"), case).reproducer.X) == 1


@pytest.mark.parametrize(
    ("answer", "cause"),
    [
        (lambda coef, intercept: 1 // 0, "raised ZeroDivisionError"),
        (lambda coef, intercept: None, "returned NoneType"),
        (lambda coef, intercept: coef, "missing intercept"),
        (lambda coef, intercept: (coef, None), "missing intercept"),
        (lambda coef, intercept: (coef.T, intercept), "transpose"),
        (lambda coef, intercept: (coef, intercept[None]), r"intercept has shape \(1, 3\)"),
        (lambda coef, intercept: (coef, "none"), "real numbers"),
        (lambda coef, intercept: (coef + 0j, intercept), "real numbers"),
        (lambda coef, intercept: (coef, intercept * np.nan), "NaN"),
        (lambda coef, intercept: (coef / 0, intercept), "inf"),
    ],
)
def test_an_unusable_answer_fails(answer, cause):
    result = check(lambda *arguments: answer(*plain(*arguments)), example())
    assert result.verdict == "fail" and re.search(cause, str(result))


def test_tensors_that_track_gradients_are_read():
    class Tensor:
        def __init__(self, values):
            self.detach, self.cpu = lambda: self, lambda: values

    assert check(lambda *arguments: [Tensor(part) for part in plain(*arguments)], example())


def test_options_are_passed_if_taken_and_otherwise_describe_the_function():
    case = example(extras=["sample_weight", "offset", "l2"]).with_options(reduction="sum")
    assert check(plain, case)
    assert check(lambda *arguments, **options: plain(*arguments, **options), case)
    assert check(lambda params, X, y: plain(params, X, y, **case.options), case)
    assert not check(lambda params, X, y: plain(params, X, y), case)
    assert "penalty" in check(partial(plain, l2=9.0), case).cause


def test_built_in_weights_keep_their_rows_in_the_reproducer():
    case = example(extras=["sample_weight"])
    result = check(lambda *arguments: planted("sign flipped")(*arguments, **case.options), case)
    assert result.reproducer.X.shape == (37, 1)


def test_the_callers_arrays_survive_a_function_that_writes_to_them():
    def careless(params, X, y):
        answer = plain(params, X, y)
        X[:], params.coef[:], y[:] = 0, 0, 0
        return answer

    case = example()
    assert check(careless, case)
    np.testing.assert_equal(case, example())


def test_float64_is_checked_in_float64_and_the_flag_is_left_alone():
    case = example()
    for X in (case.X, pd.DataFrame(case.X), case.X > 0):
        result = check_gradient(jaxlr.manual_gradient, case.params, X, case.y)
        assert result and result.resolution < 1e-12
    assert not jax.config.jax_enable_x64


@pytest.mark.parametrize("used_before", [False, True])
def test_a_jitted_float32_function_passes_and_still_runs(used_before):
    ones, case = np.ones(3), example()  # JAX keeps a NumPy constant as it first traced it.
    fn = jax.jit(lambda p, X, y: [g * ones for g in jaxlr.manual_gradient(p, X, y)])
    if used_before:
        fn(*case.arguments)
    assert check(fn, case)
    assert fn(*case.arguments)[0].dtype == np.float32


def test_a_float32_loop_is_judged_in_float32_on_float64_input():
    def looped(params, X, y, factor=1.0):
        def add(total, _):
            return total + factor * jaxlr.manual_gradient(params, X, y).coef, None

        coef = jax.lax.scan(add, jnp.zeros((4, 3), "f4"), length=1)[0]
        return coef, jaxlr.manual_gradient(params, X, y).intercept

    assert "float32 in JAX" in str(result := check(looped, example())) and result
    assert check(partial(looped, factor=1.001), example(), shrink=False).verdict == "fail"


def test_each_array_reaches_the_function_in_the_library_shape_and_dtype_given():
    given = jnp.ones((4, 1), "bfloat16"), np.ones(1, "f2"), example().X > 0, np.ones((37, 1), "u1")
    seen = []

    def fn(params, X, y):
        seen.append([(type(v), v.shape, v.dtype) for v in (*params, X, y)])

    check_gradient(fn, given[:2], *given[2:], shrink=False)
    assert seen == [[(type(v), v.shape, v.dtype) for v in given]]


def test_a_column_of_weights_against_flat_labels_broadcasts_and_fails():
    W, A, Y = Textbook(column_vectors=True).arguments(example(model="sigmoid"))
    assert check_gradient(textbook, W, A, Y)
    assert "has shape (5, 37)" in check_gradient(textbook, W, A, Y[:, 0]).cause


@pytest.mark.parametrize("dtype", ["bfloat16", "float16"])
def test_half_precision_allows_float32_work_and_one_rounding(dtype):
    def kernel(params, X, y, factor=1.0, accumulator="f4"):
        z = X.astype("f4") @ params.coef.astype("f4") + params.intercept.astype("f4")
        R = factor * known.residual(z, y) / len(X)
        return (X.astype("f4").T @ R).astype(dtype), sum(R.astype(accumulator)).astype(dtype)

    case = example(dtype=dtype)
    assert check(kernel, case)
    assert check(partial(kernel, factor=1.01), case).verdict == "fail"
    assert "round once" in check(partial(kernel, accumulator=dtype), case).cause


def test_float32_with_thousands_of_features_gets_a_verdict():
    case = example(dtype="float32", shape=(37, 4096, 3))
    assert check(plain, case)
    assert check(planted("divided by n + 1"), case, shrink=False).verdict == "fail"


@pytest.mark.parametrize("bug", ["factor of 2", "labels smoothed", "sign flipped"])
@pytest.mark.parametrize("strict", [False, True])
def test_other_bugs_in_the_tails_are_not_called_lost_tails(bug, strict):
    case = example("separable", severity=0.6, shape=(2, 4, 3))
    result = check(planted(bug), case, strict=strict)
    assert result.verdict == "fail" and "lost tails" not in str(result)


def test_one_row_does_not_make_every_error_a_constant_factor():
    assert check(planted("extra factor P(1 − P)"), example("one row", "sigmoid")).cause is None


def test_infinite_logits_leave_the_bound_finite():
    masked, pinned = example("infinite logit"), example(model="sigmoid")
    offset = np.where(np.arange(37) < 9, np.where(pinned.y, np.inf, -np.inf), 0)
    for case in (masked, pinned.with_options(offset=offset)):
        assert check(plain, case)
        assert np.isfinite(tolerance(matrices(case), case.X.dtype, strict=False).bound).all()


@pytest.mark.parametrize("model", ["sigmoid", "softmax"])
@pytest.mark.parametrize(
    "layout", ["textbook", Textbook(ones="last"), Textbook(column_vectors=True)], ids=str
)
def test_the_textbook_layout_needs_no_adapter(model, layout):
    case = example(model=model)
    W, A, Y = (Textbook() if layout == "textbook" else layout).arguments(case)
    assert (A[:, -1 if layout == Textbook(ones="last") else 0] == 1).all()
    assert np.allclose((A @ W).squeeze(), case.X @ case.params.coef + case.params.intercept)
    assert check(textbook, case, layout=layout)
    assert check_gradient(textbook, W, A, Y)
    assert "sign" in check_gradient(lambda *arguments: -textbook(*arguments), W, A, Y).cause


def test_a_textbook_penalty_on_the_whole_matrix_is_a_penalised_intercept():
    def fn(W, A, Y, l2):
        return textbook(W, A, Y) + l2 * W

    assert "penalised intercept" in check(fn, example(extras=["l2"]), layout="textbook").cause


@pytest.mark.parametrize(("excess", "verdict"), [(0.6, "pass"), (1.1, "fail")])
def test_the_verdict_turns_at_the_bound(excess, verdict):
    case = example()
    bound = tolerance(matrices(case), case.X.dtype, strict=False).bound
    answer = unstack(stack(reference.gradient(*case.arguments)) + excess * bound)
    assert check(lambda *_: answer, case, shrink=False).verdict == verdict


def test_long_float32_sums_are_resolved_in_row_blocks():
    case = example(model="sigmoid", dtype="float32", shape=(100_000, 2, 2))
    result = check(plain, case)
    assert result and result.resolution < 1e-3
    assert check(planted("0.1% too large"), case).verdict == "fail"

    def with_n_built_in(params, X, y):
        return [part / 100_000 for part in plain(params, X, y, reduction="sum")]

    def wrong_at_full_size(params, X, y):
        return [part * (1.02 if len(X) > 50_000 else 1) for part in plain(params, X, y)]

    assert check(with_n_built_in, case)
    assert check(lambda *_: plain(*case.arguments), case).verdict == "inconclusive"
    assert check(wrong_at_full_size, case, shrink=False).verdict == "fail"

    def wrong_on_full_columns(params, X, y):
        return (wrong_at_full_size if X.all() else plain)(params, X, y)

    assert check(wrong_on_full_columns, case).resolution > 10 * result.resolution


def test_a_ragged_end_dropped_from_a_long_float32_sum_fails():
    def tiled(params, X, y):
        n = len(X) // 256 * 256 or len(X)
        return [part / len(X) for part in plain(params, X[:n], y[:n], reduction="sum")]

    case = example(model="sigmoid", dtype="float32", shape=(100_000, 2, 2))
    result = check(tiled, case, shrink=False)
    assert result.verdict == "fail" and "X zeroed outside 128 rows" in str(result)


def test_a_running_mean_over_many_rows_raises_no_false_alarm():
    def running(params, X, y):
        residual = expit(X @ params.coef + params.intercept) - y.astype("f4")
        mean = np.zeros(3, "f4")
        for count, row in enumerate(np.c_[X, np.ones_like(residual)] * residual[:, None], 1):
            mean += (row - mean) / count
        return mean[:-1], mean[-1]

    assert check(running, example(model="sigmoid", dtype="float32", shape=(30_000, 2, 2)))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"X": [[1.0], [np.nan]]}, r"X\[1, 0\] is nan"),
        ({"X": np.zeros((0, 1)), "y": []}, "no row"),
        ({"y": [0, 2]}, r"y\[1\] is 2"),
        ({"y": [0, 1, 1]}, r"y has shape \(3,\)"),
        ({"y": ["no", "yes"]}, "encode the labels"),
        ({"params": Params([[1.0, 2, 3]], [0, 0, 0]), "y": [0, 3]}, "from 0 to 2"),
        ({"params": Params([[1.0, 2]], [np.inf, 0])}, "largest logit of row 0"),
        ({"params": np.ones(1)}, "no ones column"),
        ({"sample_weight": [1, -1]}, r"sample_weight\[1\] is -1"),
        ({"reduction": "max"}, "reduction"),
        ({"layout": "rows"}, "layout"),
        ({"rtol": 1e-3}, "unknown option 'rtol'"),
        ({"fn": None}, "must be a function"),
    ],
)
def test_bad_input_is_an_error_and_not_a_verdict(change, message):
    arguments = {"fn": plain, "params": Params([1.0], 0.0), "X": [[1.0], [2.0]], "y": [0, 1]}
    with pytest.raises((ValueError, TypeError), match=message):
        check_gradient(**arguments | change)
