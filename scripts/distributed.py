"""Trains one model on the rows of several processes. Start it once for each of them:

python scripts/distributed.py 127.0.0.1:7777 2 0 &
python scripts/distributed.py 127.0.0.1:7777 2 1
"""

import argparse

import jax
import numpy as np

import jaxlr

parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
parser.add_argument("coordinator", help="host:port of process 0, which listens only there")
parser.add_argument("count", type=int, help="the number of processes")
parser.add_argument("number", type=int, help="this process, from 0")
coordinator, count, number = vars(parser.parse_args()).values()
jax.distributed.initialize(coordinator, count, number, coordinator_bind_address=coordinator)

# Each process loads its own rows, as many as it has. These are drawn from known coefficients.
rng = np.random.default_rng(number)
X = rng.normal(size=(100_000 * (number + 1), 3))
y = X @ [1.0, -2.0, 0.5] + rng.logistic(size=len(X)) > 0

fit = jaxlr.train(X, y)  # Every process gets the same fit, of all the rows.
if number == 0:
    print(fit)
