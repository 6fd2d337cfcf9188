"""`solve` under vmap and grad: a bootstrap, l2 tuned by gradient, and each row's influence."""

import jax
import jax.numpy as jnp
import numpy as np

import jaxlr

jax.config.update("jax_enable_x64", True)

frame, species = jaxlr.data.iris()
rows = (species != "setosa").to_numpy()
X = jaxlr.data.standardize(frame[rows]).to_numpy()
y = (species[rows] == "virginica").to_numpy(int)
n = len(y)


def fit(weight, l2=1.0):
    return jaxlr.solve(X, y, 2, sample_weight=weight, l2=l2, reduction="sum")[0]


# A resample is a vector of counts, so 1,000 fits share one X.
counts = np.random.default_rng(0).multinomial(n, np.full(n, 1 / n), 1000)
low, high = np.percentile(jax.vmap(fit)(counts).coef, [2.5, 97.5], axis=0)
print("Bootstrap 95% intervals, virginica against versicolor, l2 = 1")
for name, lower, upper in zip(frame.columns, low, high, strict=True):
    print(f"  {name:20} {lower:6.2f} to {upper:5.2f}")


@jax.jit
@jax.value_and_grad
def cross_validated(log_l2):
    def held_out_loss(held):
        return jaxlr.loss(fit(1 - held, jnp.exp(log_l2)), X, y, sample_weight=held)

    return jax.vmap(held_out_loss)(np.eye(5)[:, np.arange(n) % 5]).mean()


print("Tuning l2 by the gradient of the 5-fold log-loss")
log_l2 = 0.0
for step in range(21):
    value, slope = cross_validated(log_l2)
    if step % 5 == 0:
        print(f"  step {step:2}: l2 = {np.exp(log_l2):.4f}, log-loss {value:.5f}")
    log_l2 -= 20 * slope

influence = jax.grad(lambda weight: fit(weight).coef[-1])(jnp.ones(n))
print(f"Rows with the most influence on the coefficient of {frame.columns[-1]}")
for row in np.argsort(-abs(influence))[:3].tolist():
    actual = fit(jnp.ones(n).at[row].set(0)).coef[-1] - fit(jnp.ones(n)).coef[-1]
    predicted, label = -influence[row], frame.index[rows][row]
    print(f"  without row {label}: predicted {predicted:+.3f}, refitted {actual:+.3f}")
