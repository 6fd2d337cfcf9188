"""Kernels in the logits."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.special import expit

from jaxlr.check import audit, check_logit_gradient
from scripts.planted.known import residual

RNG = np.random.default_rng(0)
Z, Y = 3 * RNG.normal(size=(4, 100_000)).astype("f4"), RNG.integers(100_000, size=4)


def kernel(z, y):
    return residual(z, y) / len(z)


def test_a_thousandth_shows_in_a_float32_vocabulary_and_the_failure_shrinks():
    assert check_logit_gradient(kernel, Z, Y)
    result = check_logit_gradient(lambda z, y: 1.001 * kernel(z, y), Z, Y)
    assert "constant factor" in result.cause and result.reproducer.X.shape == (1, 3)


def test_small_entries_that_are_lost_in_half_precision_are_not_put_down_to_rounding():
    def labels_only(z, y):
        return (np.minimum(kernel(z.astype("f4"), y), 0)).astype(z.dtype)

    z = (Z[:, :1000] / 3).astype(jnp.bfloat16)
    result = check_logit_gradient(labels_only, z, Y % 1000, shrink=False)
    assert result.verdict == "fail" and result.cause is None


def test_confident_rows_and_finite_masks_do_not_blunt_the_check():
    z = Z[:, :50].copy()
    z[0, 7], z[:, 40:] = 60, -1e9
    assert check_logit_gradient(kernel, z, [7, 1, 2, 3]).resolution < 1e-4


def test_both_labels_of_a_sigmoid_may_cancel():
    z, y = np.array([-30.0, 30.0, 0.5]), np.array([0, 1, 1])
    assert check_logit_gradient(lambda z, y: (1 - expit(-z) - y) / 3, z, y)
    assert not check_logit_gradient(lambda z, y: (1 - expit(-z) - y) / 3, z, y, strict=True)


def test_batch_axes_and_ignored_positions_reach_a_jax_kernel_as_given():
    def loss(z, y, sample_weight):
        assert isinstance(z, jax.core.Tracer) and z.shape == (2, 2, 9) and y.shape == (2, 2)
        rows = -(jax.nn.one_hot(y, 9) * jax.nn.log_softmax(z)).sum(-1)
        return (sample_weight * rows).sum() / sample_weight.sum()

    z, y = jnp.array(Z[:, :9].reshape(2, 2, 9)), jnp.array([[1, 8], [0, -100]])
    assert check_logit_gradient(jax.jit(jax.grad(loss)), z, y, sample_weight=1.0 * (y >= 0))


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_pytorch_kernels_get_tensors(dtype):
    torch = pytest.importorskip("torch")

    def backward(z, y):
        wide = z.detach().float().requires_grad_()
        return torch.autograd.grad(torch.nn.functional.cross_entropy(wide, y), wide)[0].to(z.dtype)

    z, y = torch.tensor(Z).to(getattr(torch, dtype)), torch.tensor(Y)
    assert check_logit_gradient(backward, z, y)
    assert not check_logit_gradient(lambda z, y: -backward(z, y), z, y, shrink=False)
    assert audit(backward, layout="logits", models="softmax", dtypes=dtype)


def test_a_kernel_that_needs_float_labels_is_audited_with_them():
    torch = pytest.importorskip("torch")

    def backward(z, y):
        loss = torch.nn.functional.binary_cross_entropy_with_logits(z.requires_grad_(), y)
        return torch.autograd.grad(loss, z)[0]

    assert audit(backward, layout="logits", models="sigmoid")


@pytest.mark.parametrize(
    ("z", "options", "message"),
    [
        ([[0.0, np.nan]], {}, r"logits\[0, 1\] is nan"),
        ([[-np.inf, -np.inf]], {}, "largest logit of row 0"),
        ([[0.0, 1.0]], {"l2": 1.0}, "unknown option 'l2'"),
        (1.0, {}, "one number"),
    ],
)
def test_bad_input_is_an_error(z, options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        check_logit_gradient(kernel, z, [0], **options)
