"""Plain SGD and optax optimizers: the update step, and compiled epochs of it."""
