"""Hand, autodiff and high precision agree entry by entry, unless a bug is planted."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

import jaxlr
from jaxlr.check import reference, strategies
from jaxlr.check.matrices import logits, matrices, probabilities, stack, unstack
from jaxlr.check.regimes import DTYPES, MODELS, REGIMES
from jaxlr.check.tolerance import tolerance
from jaxlr.model import sigmoid_rows, softmax_rows
from jaxlr.model.arguments import checked_arguments, loss_arguments
from jaxlr.model.objective import by_hand
from scripts.planted_bugs import BUGS, plant

pytestmark = pytest.mark.usefixtures("x64")

SHAPE = (6, 2, 3)
SAME_SHAPE = [name for name, regime in REGIMES.items() if not regime.sizes]
OPTIONS = ("sample_weight", "offset", "l2")


def cases(regimes=SAME_SHAPE, **options):
    return strategies.cases(regimes, shapes=[SHAPE], **options)


SWEEPS = {name: cases(name) for name in REGIMES} | {
    "options": cases(extras=OPTIONS, reductions=("mean", "sum")),
    "soft labels": cases(extras=(*OPTIONS, "soft_labels"), reductions=("mean", "sum")),
}


def assert_within(got, true, bound, name):
    excess = abs(np.asarray(got, float) - true) / bound
    assert excess.max() <= 1, f"{name} is {excess.max():.3g} times its bound away"


def gradient_and_bound(case):
    true = stack(reference.gradient(*case.arguments, **case.options))
    return true, tolerance(matrices(case), case.X.dtype, strict=True).bound


def assert_gradients_agree(case):
    true, bound = gradient_and_bound(case)
    hand = stack(jaxlr.manual_gradient(*case.arguments, **case.options))
    autodiff = stack(jaxlr.autodiff_gradient(*case.arguments, **case.options))
    assert hand.dtype == autodiff.dtype == case.X.dtype
    assert_within(hand, true, bound, "the hand gradient")
    assert_within(autodiff, true, bound, "autodiff")
    assert_within(hand, autodiff, bound, "their difference")
    assert_within(on_numpy(case), true, bound, "the hand gradient on NumPy")


def on_numpy(case):
    """The lines behind `manual_gradient`, on the arrays that the default solver gives them."""
    arguments = loss_arguments(*case.arguments, **case.options)
    params, batch, l2 = jax.device_get(checked_arguments(*arguments))
    with np.errstate(all="ignore"):
        gradient = by_hand(params, batch, l2)[1]
    assert isinstance(gradient.coef, np.ndarray)
    return stack(gradient)


@pytest.mark.parametrize("sweep", SWEEPS)
@given(data=st.data())
def test_both_gradients_are_within_the_strict_bound_of_high_precision(sweep, data):
    assert_gradients_agree(data.draw(SWEEPS[sweep]))


def assert_the_property_fails(sweeps):
    with pytest.raises(AssertionError, match="times its bound away"):
        for sweep in sweeps:
            unshrunk = settings(phases=[Phase.generate], report_multiple_bugs=False)
            unshrunk(given(SWEEPS[sweep])(assert_gradients_agree))()


@pytest.mark.parametrize("witness", ["manual_gradient", "autodiff_gradient"])
@pytest.mark.parametrize("name", BUGS)
def test_the_property_fails_on_each_planted_bug(name, witness, monkeypatch):
    monkeypatch.setattr(jaxlr, witness, plant(BUGS[name], getattr(jaxlr, witness)))
    assert_the_property_fails(["options", "separable", *REGIMES])


def plain_residual(z, y):
    residual = softmax_rows.probabilities(z) - softmax_rows.targets(z, y)
    return softmax_rows.cross_entropy(z, y), residual


def log_softmax_entropy(z, y):
    return -(softmax_rows.targets(z, y) * jax.nn.log_softmax(z, axis=0)).sum(0)


def kinked_entropy(z, y):
    return jnp.maximum(z, 0) - z * y + jnp.log1p(jnp.exp(-abs(z)))


@pytest.mark.parametrize(
    ("module", "name", "usual_form", "sweep"),
    [
        (softmax_rows, "loss_and_residual", plain_residual, "separable"),
        (softmax_rows, "cross_entropy", log_softmax_entropy, "separable"),
        (sigmoid_rows, "cross_entropy", kinked_entropy, "zero weights"),
    ],
)
def test_the_property_fails_on_the_usual_row_formulas(
    module, name, usual_form, sweep, monkeypatch, request
):
    monkeypatch.setattr(module, name, usual_form)
    jax.clear_caches()  # They hold traces of the right formulas, and then of the wrong ones.
    request.addfinalizer(jax.clear_caches)
    assert_the_property_fails([sweep])


def relative_drift(case):
    """For each row, how far rounding in its logits and sums can move a product of probabilities."""
    m, eps = matrices(case), float(np.finfo(case.X.dtype).eps)
    (n, width), Z = m.A.shape, logits(m)
    reach = width * abs(m.A) @ np.nan_to_num(abs(m.theta), posinf=0) + abs(m.offset)
    dz = eps * np.where(np.isinf(Z), 0, reach + Z.max(1, keepdims=True) - Z).max(1)
    return np.expm1(4 * dz) + eps * (n + Z.shape[1] + 8)


def hessian_bound(case):
    m, info = matrices(case), np.finfo(case.X.dtype)
    P, same = probabilities(m), np.eye(m.Y.shape[1])
    pairs = P[:, :, None] * P[:, None, :] * (1 - same)
    sizes = pairs + same * pairs.sum(2, keepdims=True)
    errors = (m.weight[:, 0] * relative_drift(case))[:, None, None] * sizes
    errors += 8 * float(info.tiny) * (1 + m.weight[:, :, None])
    bound = np.einsum("ni,nkl,nj->ikjl", abs(m.A), errors, abs(m.A)) + 8 * float(info.tiny)
    bound += np.einsum("ij,kl->ikjl", np.diag(m.l2[:, 0]), same) * 2 * float(info.eps)
    return bound if case.is_softmax else bound[:, 1, :, 1]


def loss_bound(case, true):
    """A row's loss moves, relative to itself, no further than its probabilities do."""
    return relative_drift(case).max() * true + 1e3 * float(np.finfo(case.X.dtype).tiny)


@pytest.mark.parametrize("sweep", ["ordinary", "large logits", "separable", "soft labels"])
@given(data=st.data())
def test_the_loss_is_within_rounding_of_high_precision(sweep, data):
    case = data.draw(SWEEPS[sweep])
    true = reference.loss(*case.arguments, **case.options)
    assert_within(jaxlr.loss(*case.arguments, **case.options), true, loss_bound(case, true), "loss")


def stacked(function):
    """A function of `Params` as one of [coef; intercept], in traceable form."""

    def of_theta(theta, *arguments, **options):
        answer = function(unstack(theta), *arguments, **options)
        return (
            jnp.concatenate([answer[0], answer[1][None]]) if isinstance(answer, tuple) else answer
        )

    return of_theta


LOSS, HAND = stacked(jaxlr.loss), stacked(jaxlr.manual_gradient)
FORWARD, REVERSE = jax.jacfwd, jax.jacrev


@jax.jit
def every_derivative(theta, X, y, options):
    def product(direction):
        return stacked(jaxlr.manual_hvp)(theta, unstack(direction), X, y, **options)

    basis = jnp.eye(theta.size, dtype=theta.dtype).reshape(-1, *theta.shape)
    first = {"forward": FORWARD(LOSS), "reverse": REVERSE(LOSS), "hand": HAND}
    second = {
        f"{outer.__name__} of {name}": outer(inner)(theta, X, y, **options)
        for outer in (FORWARD, REVERSE)
        for name, inner in first.items()
        if name != "hand"
    }
    second["manual_hessian"] = jaxlr.manual_hessian(unstack(theta), X, y, **options)
    second["manual_hvp"] = jax.vmap(product)(basis).reshape(theta.shape * 2)
    return {name: fn(theta, X, y, **options) for name, fn in first.items()}, second


@pytest.mark.parametrize("labels", [(), ("soft_labels",)], ids=["hard", "soft"])
@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("model", MODELS)
@given(data=st.data())
def test_every_mode_and_second_order_composition_agrees_under_jit(model, dtype, labels, data):
    case = data.draw(cases(models=model, dtypes=dtype, extras=(*OPTIONS, *labels)))
    if data.draw(st.booleans(), label="keep ties and margins exact"):
        case = case.with_options(offset=np.zeros_like(case.options["offset"]))
    first, second = every_derivative(stack(case.params), case.X, case.y, case.options)
    true, bound = gradient_and_bound(case)
    for name, got in first.items():
        assert_within(got, true, bound, name)
    true, bound = reference.hessian(*case.arguments, **case.options), hessian_bound(case)
    for name, got in second.items():
        assert_within(got, true, bound, name)


@pytest.mark.parametrize("model", MODELS)
@given(data=st.data())
def test_summed_hessians_agree_with_a_penalty_for_each_feature(model, data):
    case = data.draw(cases(models=model, dtypes="float64", reductions="sum"))
    case = case.with_options(l2=np.array([0.0, 2.5]))
    true = reference.hessian(*case.arguments, **case.options)
    got = jaxlr.manual_hessian(*case.arguments, **case.options)
    assert_within(got, true, hessian_bound(case), "manual_hessian")


@jax.jit
@jax.vmap
def both_gradients_mapped(params, X, y, options):
    return [fn(params, X, y, **options) for fn in (jaxlr.manual_gradient, jaxlr.autodiff_gradient)]


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("model", MODELS)
@given(data=st.data())
def test_vmap_gives_each_problem_its_own_gradient(model, dtype, data):
    problems = [data.draw(cases(models=model, dtypes=dtype, extras=OPTIONS)) for _ in range(2)]
    mapped = both_gradients_mapped(*jax.tree.map(lambda *parts: np.stack(parts), *problems))
    for i, case in enumerate(problems):
        true, bound = gradient_and_bound(case)
        for coef, intercept in mapped:
            assert_within(stack(jaxlr.Params(coef[i], intercept[i])), true, bound, "vmap")


@settings(max_examples=max(10, settings.default.max_examples // 3))
@given(case=cases(dtypes="float32"))
def test_both_gradients_agree_operation_by_operation(case):
    true, bound = gradient_and_bound(case)
    for fn in (jaxlr.manual_gradient, jaxlr.autodiff_gradient):
        with jax.disable_jit():
            got = fn(*case.arguments)
        assert_within(stack(got), true, bound, fn.__name__)
