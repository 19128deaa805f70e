"""A fast JAX simulator for performative prediction with stateful agents."""

import signal

import lazy_loader

from ppjax.core.interrupts import stopping_on

__version__ = "0.2.0"

# The public names are listed in __init__.pyi. They load on first use, so `ppjax --help` needs no JAX.
_load, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
__getattr__ = stopping_on(signal.SIGINT)(_load)
