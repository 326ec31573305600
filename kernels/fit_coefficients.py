"""Fits the polynomials of the vector math, and prints kernels/math_coefficients.h.

Each fit is weighted least squares at Chebyshev nodes, in 60 digits, which comes close to the best
uniform fit. A rational fit repeats that, reweighting by the last denominator.
"""

import struct
from collections.abc import Callable, Sequence
from typing import Any

import mpmath as mp  # type: ignore[import-untyped]

Real = Any
Function = Callable[[Real], Real]
NODES = 60


def nodes(low: Real, high: Real) -> list[Real]:
    angles = [mp.pi * (i + 0.5) / NODES for i in range(NODES)]
    return [low + (high - low) * (1 - mp.cos(angle)) / 2 for angle in angles]


def solve(rows: list[list[Real]], values: list[Real]) -> list[Real]:
    matrix = mp.matrix(rows)
    return list(mp.lu_solve(matrix.T * matrix, matrix.T * mp.matrix(values)))


def polynomial(f: Function, weight: Function, low: Real, high: Real, terms: int) -> list[Real]:
    """P, lowest power first, for which weight * (P - f) is small."""
    points = nodes(low, high)
    rows = [[weight(x) * x**k for k in range(terms)] for x in points]
    return solve(rows, [weight(x) * f(x) for x in points])


def odd_rational(f: Function, slope: Real, high: Real, degree: int) -> list[list[Real]]:
    """P and Q for which f(x) is close to x P(x^2) / Q(x^2), exactly so as x goes to 0."""
    points = [(x * x, f(x) / x) for x in nodes(0, high)]
    powers = range(1, degree + 1)
    bottom = [mp.mpf(1)]
    for _ in range(8):
        rows, values = [], []
        for z, y in points:
            weight = 1 / (y * mp.polyval(bottom[::-1], z))
            rows.append([weight * z**k for k in powers] + [-weight * y * z**k for k in powers])
            values.append(weight * (y - slope))
        solution = solve(rows, values)
        bottom = [mp.mpf(1), *solution[degree:]]
    return [[slope, *solution[:degree]], bottom]


def in_parts(value: Real, widths: Sequence[int]) -> list[Real]:
    """Numbers of so many significant bits each, whose sum is close to the value."""
    parts = []
    for bits in widths:
        with mp.workprec(bits):
            parts.append(+value)
        value -= parts[-1]
    return parts


def of_square(f: Function) -> Function:
    return lambda z: f(mp.sqrt(z))


def shared_tables(single: bool) -> dict[str, list[Real]]:
    def terms(for_single: int, for_double: int) -> int:
        return for_single if single else for_double

    bits = terms(24, 53)
    half_ln2 = mp.ln2 / 2 + 0.0001
    ratio = (3 - 2 * mp.sqrt(2)) ** 2
    eighth_turn = (mp.pi / 4 + 0.02) ** 2
    fits: dict[str, tuple[Function, Function, Real, Real, int]] = {
        "exp": (
            lambda r: mp.expm1(r) / r,
            lambda r: r / mp.exp(r),
            -half_ln2,
            half_ln2,
            terms(5, 11),
        ),
        "expm1": (lambda r: (mp.expm1(r) - r) / r**2, abs, -half_ln2, half_ln2, terms(5, 11)),
        "log": (of_square(lambda s: 2 * (mp.atanh(s) - s) / s**3), abs, 0, ratio, terms(3, 7)),
        "pow": (
            of_square(lambda s: 2 * (mp.atanh(s) - s - s**3 / 3) / s**5),
            lambda z: z * z,
            0,
            ratio,
            terms(3, 7),
        ),
        "sin": (of_square(lambda r: (mp.sin(r) - r) / r**3), abs, 0, eighth_turn, terms(3, 6)),
        "cos": (of_square(lambda r: (mp.cos(r) - 1) / r**2), abs, 0, eighth_turn, terms(4, 7)),
        "atan": (of_square(lambda t: (mp.atan(t) - t) / t**3), abs, 0, 1, terms(8, 20)),
    }
    tables = {f"{name}_terms": polynomial(*fit) for name, fit in fits.items()}
    tables["ln2_parts"] = in_parts(mp.ln2, [bits - terms(9, 12), bits])
    tables["two_thirds_parts"] = in_parts(mp.mpf(2) / 3, [bits, bits])
    tables["half_pi_parts"] = in_parts(mp.pi / 2, [bits] * 3)
    tables["half_pi_short_parts"] = in_parts(mp.pi / 2, [bits // 2] * terms(3, 4) + [bits])
    return tables


def single_tables() -> dict[str, list[Real]]:
    tables = shared_tables(single=True)
    tables["tanh_top"], tables["tanh_bottom"] = odd_rational(mp.tanh, 1, 9, 4)
    tables["erf_top"], tables["erf_bottom"] = odd_rational(mp.erf, 2 / mp.sqrt(mp.pi), 4, 5)
    return tables


def double_tables() -> dict[str, list[Real]]:
    def decay(u: Real) -> Real:
        return mp.exp(-((4 / (u + 1) - 2) ** 2))

    tables = shared_tables(single=False)
    tables["erf_near"] = polynomial(of_square(lambda x: mp.erf(x) / x), lambda z: 1, 0, 1, 12)
    tables["erf_far"] = polynomial(
        lambda u: mp.erfc(4 / (u + 1) - 2) / decay(u), decay, -0.5, mp.mpf(1) / 3, 14
    )
    return tables


def single_text(value: Real) -> str:
    return f"{struct.unpack('f', struct.pack('f', float(value)))[0]:.8e}F"


def print_table(kind: str, name: str, items: Sequence[str]) -> None:
    print(f"static const {kind} {name}[] = {{{', '.join(items)}}};")


def main() -> None:
    mp.mp.dps = 60
    print("/* Printed by fit_coefficients.py. Polynomials have their lowest power first. */")
    print("#ifndef INGOT_KERNELS_MATH_COEFFICIENTS_H\n#define INGOT_KERNELS_MATH_COEFFICIENTS_H\n")
    print("#include <stdint.h>\n")
    for name, values in single_tables().items():
        print_table("float", f"{name}_f32", [single_text(value) for value in values])
    print()
    for name, values in double_tables().items():
        print_table("double", f"{name}_f64", [f"{float(value):.16e}" for value in values])
    print("\n/* The bits of 2/pi after the point. */")
    mp.mp.prec = 1400
    limbs = [int(mp.ldexp(2 / mp.pi, 16 * (i + 1))) & 0xFFFF for i in range(74)]
    print_table("uint16_t", "two_over_pi_limbs", [f"0x{limb:04x}" for limb in limbs])
    print("\n#endif")


if __name__ == "__main__":
    main()
