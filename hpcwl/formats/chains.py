"""Chains as GetDist text."""

from collections.abc import Collection, Iterable, Iterator, Mapping
from pathlib import Path

import numpy as np

from hpcwl.arrays import Floats
from hpcwl.formats.files import replacing, write_text

_LATEX = {
    "Omega_m": r"\Omega_\mathrm{m}",
    "S8": "S_8",
    "sigma_8": r"\sigma_8",
    "n_s": r"n_\mathrm{s}",
    "Omega_b_h2": r"\Omega_\mathrm{b} h^2",
    "m_nu": r"m_\nu",
    "A_IA": r"A_\mathrm{IA}",
    "eta_IA": r"\eta_\mathrm{IA}",
    "delta_m": r"\Delta m",
    "b_source": r"b_\mathrm{source}",
}


def write_chain(
    root: Path,
    samples: Mapping[str, Floats],
    log_posterior: Floats,
    ranges: Mapping[str, tuple[float, float]],
) -> None:
    """Write `root`.txt, .paramnames and .ranges. Parameters without a range are derived."""
    names = [f"{name}{'' if name in ranges else '*'}\t{latex(name)}\n" for name in samples]
    write_text(root.with_suffix(".paramnames"), "".join(names))
    limits = [
        "\t".join([name, *(repr(end) if np.isfinite(end) else "N" for end in ends)]) + "\n"
        for name, ends in ranges.items()
    ]
    write_text(root.with_suffix(".ranges"), "".join(limits))
    columns = [np.ones_like(log_posterior), -log_posterior, *samples.values()]
    with replacing(root.with_suffix(".txt")) as scratch:
        header = " ".join(["weight", "minus_log_posterior", *samples])
        np.savetxt(scratch, np.column_stack(columns), fmt="%.9g", header=header)


def merged(names: Collection[str], others: Iterable[str]) -> Iterator[tuple[str, str]]:
    """Each of `others` that GetDist would take for a further part of the chain of a name."""
    for other in others:
        name, _, number = other.rpartition("_")
        if number.isdecimal() and name in names:
            yield name, other


def remove_chain(root: Path) -> None:
    for suffix in ".txt", ".paramnames", ".ranges":
        root.with_suffix(suffix).unlink(missing_ok=True)


def read_samples(root: Path) -> dict[str, Floats]:
    """The equally weighted samples of each parameter."""
    with root.with_suffix(".txt").open() as file:
        names = file.readline().split()[3:]
        return dict(zip(names, np.loadtxt(file, ndmin=2).T[2:], strict=True))


def latex(name: str) -> str:
    """A parameter's symbol, without dollars."""
    symbol, _, index = name.partition("_")
    subscript = rf"_\mathrm{{{index.replace('_', ',')}}}" if index else ""
    return _LATEX.get(name, (r"\Delta z" if symbol == "dz" else symbol) + subscript)
