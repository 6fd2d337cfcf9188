"""The model as pure functions: row maths, products with X, and the objective built from the two.

Inside this package logits are class-major: (K, n) for softmax and (n,) for sigmoid. A row weight of
shape (n,) then broadcasts over either, and XLA vectorises along the long axis. The public functions
take and return the usual (n, K).
"""
