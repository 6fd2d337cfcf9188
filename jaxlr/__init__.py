"""Binary and multinomial logistic regression as pure JAX functions."""

import lazy_loader

# The public names are listed in __init__.pyi and load on first use, so that `jaxlr --help` needs
# no JAX and the pure functions need no pandas.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
