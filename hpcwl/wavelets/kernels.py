"""The Numba kernels of the wavelet transform.

Complex arrays arrive as float32 pairs along the last axis. Sums run in float32 over short
stretches, which vectorises, and in float64 across them.
"""

import math

import numpy as np
from numpy.typing import NDArray

from hpcwl import compiled

Floats = NDArray[np.float32]
Doubles = NDArray[np.float64]
Indices = NDArray[np.int64]

STRETCH = 1024

# Sums may be reordered, but NaN and infinity must survive to be reported.
kernel = compiled.kernel(fastmath={"reassoc", "contract", "nsz"}, error_model="numpy")


@compiled.kernel(error_model="numpy")
def standardise(maps: NDArray, out: Floats, units: Doubles) -> None:
    """Write maps (n, pixels) less their means, in `units` that put them well inside float32.

    A constant map gets the unit 0, and one with NaN or infinity a unit that is not finite.
    No reordering here: the offset must go before anything is scaled or rounded.
    """
    for m in range(len(maps)):
        pixels, scaled = maps[m], out[m]
        mean = np.float64(pixels[0])
        mean += _deviations(pixels, mean)[0] / len(pixels)
        units[m] = _deviations(pixels, mean)[1] / len(pixels) / 1024
        gain = 1 / units[m] if units[m] > 1e-300 else 0.0
        for i in range(len(pixels)):
            scaled[i] = (pixels[i] - mean) * gain


@compiled.kernel()
def _deviations(pixels: NDArray, centre: float) -> tuple[float, float]:
    signed = absolute = 0.0
    for i in range(len(pixels)):
        deviation = pixels[i] - centre
        signed, absolute = _add(signed, deviation), _add(absolute, abs(deviation))
    return signed, absolute


@kernel
def _add(total: float, term: float) -> float:
    """An addition that may be reordered, inside a kernel where nothing else may."""
    return total + term


@kernel
def untangle(packed: Floats, cosines: Floats, sines: Floats, out: Floats) -> None:
    """The first modes of real rows, from the FFTs of their even pixels plus i times the odd.

    The angles are 2 pi k / pixels. Each row of `packed` has room for one more mode.
    """
    end = packed.shape[1] - 2
    for row in range(len(packed)):
        z, x = packed[row], out[row]
        z[end], z[end + 1] = z[0], z[1]
        for k in range(len(cosines)):
            mirror = np.uint64(end - 2 * k)
            a, b, c, d = z[2 * k], z[2 * k + 1], z[mirror], z[mirror + np.uint64(1)]
            x[2 * k] = np.float32(0.5) * (a + c + cosines[k] * (b + d) - sines[k] * (a - c))
            x[2 * k + 1] = np.float32(0.5) * (b - d - cosines[k] * (a - c) - sines[k] * (b + d))


@kernel
def unfold(half: Floats, ny: int, nx: int, y0: int, x0: int, out: Floats) -> None:
    """Copy a window of modes, from (y0, x0), out of real fields' spectra [kx >= 0, ky].

    Divides by the number of pixels, so that amplitudes do not depend on the grid.
    """
    norm = np.float32(1 / (ny * nx))
    height = out.shape[2] // 2
    for m in range(len(out)):
        for row in range(out.shape[1]):
            kx = (x0 + row) % nx
            done = 0
            while done < height:
                target = out[m, row, 2 * done :]
                if 2 * kx <= nx:
                    ky = (y0 + done) % ny
                    run = min(height - done, ny - ky)
                    source = half[m, kx, 2 * ky :]
                    for i in range(2 * run):
                        target[i] = source[i] * norm
                else:
                    ky = -(y0 + done) % ny
                    run = min(height - done, ky + 1)
                    source = half[m, nx - kx]
                    for i in range(run):
                        mirror = np.uint64(2 * (ky - i))
                        target[2 * i] = source[mirror] * norm
                        target[2 * i + 1] = -source[mirror + np.uint64(1)] * norm
                done += run


@kernel
def apply_filters(
    spectra: Floats, filters: Floats, offsets: Indices, jobs: Indices, first: int, out: Floats
) -> None:
    """Write spectrum times filter for the (spectrum, orientation) `jobs` from `first` on.

    A box that is larger than `out` wraps around it and adds up, as sampling makes its modes do.
    """
    rows, length = out.shape[1:]
    for slot in range(min(len(out), len(jobs) - first)):
        m, l = jobs[first + slot, 0], jobs[first + slot, 1]
        source, values, target = spectra[m].ravel(), filters[l].ravel(), out[slot].ravel()
        for row in range(filters.shape[1]):
            for start in range(0, filters.shape[2], length):
                run = np.uint64(min(length, filters.shape[2] - start))
                # Unsigned indices spare the test for wrap-around, which would stop vectorisation.
                s = np.uint64((offsets[l, 0] + row) * spectra.shape[2] + offsets[l, 1] + start)
                v, t = np.uint64(row * filters.shape[2] + start), np.uint64(row % rows * length)
                if row < rows and not start:
                    for i in range(run):
                        target[t + i] = source[s + i] * values[v + i]
                else:
                    for i in range(run):
                        target[t + i] += source[s + i] * values[v + i]


@kernel
def mean_modulus(
    fields: Floats, weights: Floats, which: Indices, first: int, means: Doubles
) -> None:
    """Weighted sums of |field|, where field i is job `first` + i and has weight `which`[job]."""
    for slot in range(min(len(fields), len(means) - first)):
        total = 0.0
        for start in range(0, weights.shape[1], STRETCH):
            w = weights[which[first + slot], start : start + STRETCH]
            z = fields[slot, 2 * start :]
            part = np.float32(0)
            for i in range(len(w)):
                part += w[i] * math.sqrt(z[2 * i] * z[2 * i] + z[2 * i + 1] * z[2 * i + 1])
            total += float(part)
        means[first + slot] = total


@kernel
def keep_modulus(
    fields: Floats, weights: Floats, which: Indices, first: int, sums: Doubles, moduli: Floats
) -> None:
    """As `mean_modulus`, with sums (jobs, 2) of |field| and its square; writes centred `moduli`."""
    for slot in range(min(len(fields), len(sums) - first)):
        total = total_square = 0.0
        for start in range(0, weights.shape[1], STRETCH):
            w = weights[which[first + slot], start : start + STRETCH]
            z, u = fields[slot, 2 * start :], moduli[slot, start:]
            part = part_square = np.float32(0)
            for i in range(len(w)):
                square = z[2 * i] * z[2 * i] + z[2 * i + 1] * z[2 * i + 1]
                modulus = math.sqrt(square)
                u[i] = modulus
                part += w[i] * modulus
                part_square += w[i] * square
            total += float(part)
            total_square += float(part_square)
        sums[first + slot, 0], sums[first + slot, 1] = total, total_square
        u = moduli[slot]
        for i in range(len(u)):
            u[i] -= np.float32(total)


@kernel
def weighted_difference(
    a: Floats, b: Floats, gains: Floats, weights: Floats, which: Indices, first: int, out: Floats
) -> None:
    """Write weight * (gain[0] * a - gain[1] * b) for the fields from `first` on."""
    for slot in range(min(len(out), len(a) - first)):
        m = first + slot
        x, y, w, target = a[m], b[m], weights[which[m]], out[slot]
        gain_x, gain_y = gains[m, 0], gains[m, 1]
        for i in range(len(w)):
            target[i] = w[i] * (gain_x * x[i] - gain_y * y[i])


@kernel
def add_covariances(
    fields: Floats, moduli: Floats, weights: Floats, which: Indices, s11: Doubles, s00: Doubles
) -> None:
    """Add weighted sums of Re(field_a conj field_b) and modulus_a modulus_b to [patch, a <= b]."""
    paired = np.empty(2 * STRETCH, np.float32)
    for m in range(len(fields)):
        for start in range(0, weights.shape[1], STRETCH):
            w = weights[which[m], start : start + STRETCH]
            for i in range(len(w)):
                paired[2 * i] = paired[2 * i + 1] = w[i]
            z, u = fields[m], moduli[m]
            _add_products(z, 2 * start, z, 2 * start, paired[: 2 * len(w)], True, s11[m])
            _add_products(u, start, u, start, w, True, s00[m])


@kernel
def add_overlaps(
    left: Floats, left_at: Indices, right: Floats, right_at: Indices, box: Floats, out: Doubles
) -> None:
    """Add to out[patch, a, b] the sum over a filter's `box` of filter * Re(left_a conj right_b).

    The box starts at row and column `left_at` in one set of spectra, and `right_at` in the other.
    """
    for m in range(len(left)):
        x, y = left[m].reshape(left.shape[1], -1), right[m].reshape(right.shape[1], -1)
        for row in range(len(box)):
            i = (left_at[0] + row) * left.shape[3] + left_at[1]
            j = (right_at[0] + row) * right.shape[3] + right_at[1]
            _add_products(x, i, y, j, box[row], False, out[m])


@compiled.kernel(fastmath={"reassoc", "contract", "nsz"}, error_model="numpy", inline="always")
def _add_products(
    x: Floats, x_start: int, y: Floats, y_start: int, w: Floats, upper: bool, out: Doubles
) -> None:
    """Add to out[a, b] the sum of w[i] x[a, x_start + i] y[b, y_start + i]; if `upper`, a <= b.

    Two rows of x and four of y at a time share their loads; a last row fills up a short set.
    """
    last = len(y) - 1
    for a in range(0, len(x), 2):
        a1 = min(a + 1, len(x) - 1)
        for b in range(a if upper else 0, len(y), 4):
            b1, b2, b3 = min(b + 1, last), min(b + 2, last), min(b + 3, last)
            s0 = s1 = s2 = s3 = t0 = t1 = t2 = t3 = np.float32(0)
            for i in range(len(w)):
                p, q = np.uint64(x_start + i), np.uint64(y_start + i)
                u, v = w[i] * x[a, p], w[i] * x[a1, p]
                s0, s1, s2, s3 = (
                    s0 + u * y[b, q],
                    s1 + u * y[b1, q],
                    s2 + u * y[b2, q],
                    s3 + u * y[b3, q],
                )
                t0, t1, t2, t3 = (
                    t0 + v * y[b, q],
                    t1 + v * y[b1, q],
                    t2 + v * y[b2, q],
                    t3 + v * y[b3, q],
                )
            for step in range(min(4, len(y) - b)):
                out[a, b + step] += (s0, s1, s2, s3)[step]
                if a1 > a:
                    out[a1, b + step] += (t0, t1, t2, t3)[step]
