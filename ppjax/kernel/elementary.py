"""Functions of one entry, in arithmetic that vectorises. Each is within a few ulp over its whole range.

As in XLA's own code for the CPU, numbers below the normal range count as zero.
"""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import lax

from ppjax.core.trees import Array

Function = Callable[..., Array]

# ln 2 in two parts; the first has so few bits that its multiples are exact.
_LN2_HIGH, _LN2_LOW = 0.693145751953125, 1.4286068203094172e-06
_ROUNDER = 1.5 * 2.0**52  # adding it leaves a whole number, in the last bits


def _in_float64(function: Function) -> Function:
    return lambda x: function(x.astype(jnp.float64)).astype(x.dtype)


def _series(x: Array, coefficients: Sequence[Any] | np.ndarray) -> Array:
    return functools.reduce(lambda total, term: total * x + term, reversed(coefficients))


def _within(x: Array, low: float, high: float) -> Array:
    """Unlike `clip`, two instructions. NaN stays."""
    x = jnp.where(x < low, low, x)
    return jnp.where(x > high, high, x)


def _bits(x: Array) -> Array:
    return lax.bitcast_convert_type(x, f"int{8 * x.dtype.itemsize}")


def _with_sign_of(x: Array, size: Array) -> Array:
    return lax.bitcast_convert_type(_bits(size) | (_bits(x) & np.iinfo(_bits(x).dtype).min), x.dtype)


def _power_of_two(n: Array) -> Array:
    """Only the last 12 bits of n count."""
    return lax.bitcast_convert_type((n + 1023) << 52, jnp.float64)


def _doublings(x: Array) -> tuple[Array, Array]:
    """n and r with x = n·ln 2 + r, and |r| ≤ ln(2)/2."""
    shifted = x * (1 / math.log(2)) + _ROUNDER
    n = shifted - _ROUNDER
    return _bits(shifted), x - n * _LN2_HIGH - n * _LN2_LOW


def _small_expm1(r: Array) -> Array:
    return r + r * r * _series(r, [1 / math.factorial(power) for power in range(2, 14)])


def exp(x: Array) -> Array:
    n, r = _doublings(_within(x, -746.0, 710.0))
    return (1 + _small_expm1(r)) * _power_of_two(n >> 1) * _power_of_two(n - (n >> 1))


def expm1(x: Array) -> Array:
    n, r = _doublings(_within(x, -40.0, 710.0))
    half = _power_of_two(n - 1)
    return jnp.where(jnp.abs(x) < 1e-17, x, 2 * (half * _small_expm1(r) + (half - 0.5)))


def tanh(x: Array) -> Array:
    grown = expm1(2 * _within(jnp.abs(x), 0.0, 20.0))
    return _with_sign_of(x, grown / (grown + 2))


def logistic(x: Array) -> Array:
    """By the (6, 6) Padé approximant eʳ = (even + odd)/(even − odd), which shares its division."""
    n, r = _doublings(_within(x, -709.0, 40.0))  # 2⁻¹⁰²³ has the bits of 0
    square = r * r
    even, odd = _series(square, [1, 5 / 44, 1 / 792, 1 / 665280]), r * _series(square, [1 / 2, 1 / 66, 1 / 15840])
    top = _power_of_two(n) * (even + odd)
    return top / (top + (even - odd))


def log(x: Array) -> Array:
    """From x = 2ⁿ·(1 + f), and log(1 + f) = 2·atanh(s) with s = f/(2 + f)."""
    digits, bottom = np.finfo(x.dtype).nmant, np.array(0.5**0.5, x.dtype).view(_bits(x).dtype).item()
    above = _bits(x) - bottom
    n = (above >> digits).astype(jnp.int32).astype(x.dtype)
    f = lax.bitcast_convert_type((above & (2**digits - 1)) + bottom, x.dtype) - 1
    s = f / (2 + f)
    rest = s * s * _series(s * s, [2 / power for power in range(3, 23 if digits > 23 else 11, 2)])
    value = n * _LN2_HIGH + (f - (s * (f - rest) - n * _LN2_LOW))
    return jnp.where(x > 0, jnp.where(x < jnp.inf, value, x), jnp.where(x == 0, -jnp.inf, jnp.nan).astype(x.dtype))


def log1p(x: Array) -> Array:
    rounded = 1 + x
    lost = jnp.where((rounded > 0) & (x < 1e17), (x - (rounded - 1)) / rounded, 0)
    return jnp.where(rounded == 1, x, log(rounded) + lost)


def erf(x: Array) -> Array:
    from scipy import special  # slow to import

    near = x * _fitted(lambda square: special.erf(square**0.5) / square**0.5, 0, 1, 13)(x * x)
    return jnp.where(jnp.abs(x) < 1, near, _with_sign_of(x, 1 - _upper_tail(jnp.abs(x))))


def erfc(x: Array) -> Array:
    tail = _upper_tail(jnp.abs(x))
    return jnp.where(x < 0, 2 - tail, tail)


def _upper_tail(x: Array) -> Array:
    """erfc(x) for x ≥ 0. Times (1 + 2x)·exp(x²), it is nearly constant."""
    from scipy import special  # slow to import

    x = _within(x, 0.0, 28.0)
    flat = _fitted(lambda t: special.erfcx(4 * t / (1 - t)) * (1 + 8 * t / (1 - t)), 0, 28 / 32, 24)(x / (x + 4))
    high = lax.bitcast_convert_type(_bits(x) & -(2**32), x.dtype)  # whose square is exact
    return flat * (1 + _series((high - x) * (high + x), [0, 1, 1 / 2, 1 / 6, 1 / 24])) / (1 + 2 * x) * exp(-high * high)


def erf_inv(x: Array) -> Array:
    """Divided by x, it is smooth in w = −log(1 − x²), and further out in √w (Giles, 2010)."""
    from scipy import special  # slow to import

    def ratio(w: np.ndarray) -> np.ndarray:
        size = np.sqrt(-np.expm1(-w))
        return np.where(w < 1, special.erfinv(size), special.erfcinv(np.exp(-w) / (1 + size))) / size

    w = -log((1 - x) * (1 + x))
    value = jnp.where(w < 4, _fitted(ratio, 0, 4, 20)(w), _fitted(lambda root: ratio(root**2), 2, 6.1, 42)(jnp.sqrt(w)))
    return x * jnp.where(jnp.abs(x) == 1, jnp.inf, value)


def digamma(x: Array) -> Array:
    """Ten steps of the recurrence, and then the asymptotic series. Near a zero, the error is absolute."""
    y = jnp.where(x < 0, 1 - x, x)
    far, inverse = y + 10, 1 / (y + 10) ** 2
    bernoulli = [1 / 12, -1 / 120, 1 / 252, -1 / 240, 1 / 132, -691 / 32760, 1 / 12]
    value = (
        log(far) - 0.5 / far - inverse * _series(inverse, bernoulli) - sum(1 / (y + step) for step in range(9, -1, -1))
    )
    turn = _within(x - jnp.round(x), -0.5, 0.5)
    return jnp.where((x <= 0) & (turn == 0), jnp.nan, value - jnp.where(x < 0, math.pi / jnp.tan(math.pi * turn), 0))


def _fitted(function: Callable[[np.ndarray], np.ndarray], low: float, high: float, terms: int) -> Function:
    """The Chebyshev series of `function` on an interval, in powers. Many nodes average its rounding errors out."""
    angles = (np.arange(1024) + np.longdouble(0.5)) * (np.arccos(np.longdouble(-1)) / 1024)
    values = function((low + (high - low) * (np.cos(angles) + 1) / 2).astype(float))
    chebyshev = np.cos(np.arange(terms)[:, None] * angles) @ values / 512
    powers = np.polynomial.chebyshev.cheb2poly([chebyshev[0] / 2, *chebyshev[1:]]).astype(float)

    def evaluate(x: Array) -> Array:
        t = x * (2 / (high - low)) - (high + low) / (high - low)
        return _series(t * t, powers[::2]) + t * _series(t * t, powers[1::2])  # two short chains, side by side

    return evaluate


def _integer_power(x: Array, y: int) -> Array:
    if y < 0:
        return lax.div(jnp.ones_like(x), _integer_power(x, -y))
    if y < 2:
        return x if y else jnp.ones((), x.dtype)
    return _integer_power(x * x, y // 2) * x if y % 2 else _integer_power(x * x, y // 2)


def _in_total_order(compare: Function) -> Function:
    """As `sort` has it: −NaN, −∞, …, −0, 0, …, ∞, NaN."""

    def rank(x: Array) -> Array:
        return jnp.where(_bits(x) < 0, _bits(x) ^ np.iinfo(_bits(x).dtype).max, _bits(x)) if x.dtype.kind == "f" else x

    return lambda a, b: compare(rank(a), rank(b))


WITH_MODERATE_DIVISORS = "logistic", "tanh", "log"  # between 1/2 and 2⁶⁰, whatever the argument

FUNCTIONS: dict[str, Any] = {
    **{it.__name__: _in_float64(it) for it in (exp, expm1, tanh, logistic, log1p, erf, erfc, erf_inv, digamma)},
    **{f"{it.__name__}_to": _in_total_order(it) for it in (lax.lt, lax.le, lax.eq)},
    "log": log,
    "clamp": lambda low, x, high: lax.min(lax.max(x, low), high),
    "integer_pow": _integer_power,
    "is_finite": lambda x: jnp.abs(x) < jnp.inf,
    "not": lambda x: x ^ ~np.zeros((), x.dtype),
    "log2": lambda x: log(x) * (1 / math.log(2)),
    "one_minus_square": lambda x: (1 + x) * (1 - x),
    "rsqrt": lambda x: 1 / lax.sqrt(x),
    "sign": lambda x: jnp.where(x > 0, 1, jnp.where(x < 0, -np.ones((), int).astype(x.dtype), x)),
    "square": lambda x: x * x,
}
