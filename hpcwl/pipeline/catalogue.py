"""Read a shear catalogue in parts: select, check, bin and calibrate its galaxies."""

import sys
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from hpcwl.arrays import Flags, Floats
from hpcwl.deck.catalogue import MOST_BINS, CatalogueFormat
from hpcwl.deck.load import suggestion
from hpcwl.errors import InputError, Problem, refuse
from hpcwl.formats.metacal import MetacalTable, selection_response
from hpcwl.formats.tables import Part, Table, open_table
from hpcwl.survey.pixelled import PixelledBin, pixelled
from hpcwl.survey.shapes import SIGNS, Galaxies, Shapes

T = TypeVar("T")
Mapper = Callable[[Callable[[Any], Any], Sequence[Any]], Iterable[Any]]
"""As the built-in `map`, but free to use other ranks."""

_DROP = "Correct them, or cut those galaxies with drop_bad = true (--drop-bad)."
# What the values of a column must be. The wide limits catch markers such as -999 and UNSEEN.
_RULES: dict[str, tuple[Callable[[Floats], Flags], str]] = {
    "ra": (lambda x: abs(x) <= 360, "within 360 degrees of 0"),
    "dec": (lambda x: abs(x) <= 90, "from -90 to 90 degrees"),
    "weight": (lambda x: (x >= 0) & (x < 1e30), "zero or more"),
    "e_rms": (lambda x: (x >= 0) & (x < 1), "from 0 to 1"),
    "e_error": (lambda x: (x >= 0) & (x < 50), "from 0 to 50"),
    "m": (lambda x: abs(x) < 5, "from -5 to 5"),
    "bin": (lambda x: (x >= 1) & (x <= MOST_BINS) & (x == np.rint(x)), "bin numbers from 1"),
    "response": (lambda x: abs(x) < 900, "from -900 to 900"),
    **dict.fromkeys(
        ("e1", "e2", "c1", "c2", "e1_intrinsic", "e2_intrinsic"),
        (lambda x: abs(x) < 50, "from -50 to 50"),
    ),
}


@dataclass(frozen=True)
class _Piece:
    """A part of one file, and that file's own name for the column of each role and each cut."""

    table: Table
    part: Part
    roles: dict[str, str]
    cuts: dict[str, float]


def scan(
    paths: Sequence[Path], options: CatalogueFormat, reduce: Callable[[Galaxies], T], mapper: Mapper
) -> Iterator[T]:
    """What `reduce` makes of each part's galaxies, in order. Bad ones are refused at the end."""
    parts = [piece for path in paths for piece in pieces(path, options)]
    mean, response = _calibration(parts, options, mapper)
    faults: Counter[Problem] = Counter()
    found = False
    for bad, reduced in mapper(partial(_reduced, options, mean, response, reduce), parts):
        faults += bad
        found |= reduced is not None
        if reduced is not None and (options.drop_bad or not faults):
            yield reduced
    problems = [Problem(p.where, f"{count} {p.cause}", p.remedy) for p, count in faults.items()]
    if problems and not options.drop_bad:
        raise InputError(*problems)
    for problem in problems:
        print(f"{problem.where}: {problem.cause} They were dropped.", file=sys.stderr, flush=True)
    if not found:
        raise refuse(
            paths[0], "has no galaxies with weight in any bin.", "Check its cuts and bins."
        )


def whole(paths: Sequence[Path], options: CatalogueFormat, mapper: Mapper = map) -> Galaxies:
    return Galaxies.joined(list(scan(paths, options, _unchanged, mapper)))


def _unchanged(galaxies: Galaxies) -> Galaxies:
    return galaxies


def in_pixels(
    paths: Sequence[Path],
    options: CatalogueFormat,
    nside: int,
    mapper: Mapper,
    *,
    keep_galaxies: bool,
) -> list[PixelledBin]:
    bins: dict[int, PixelledBin] = {}
    for parts in scan(paths, options, partial(pixelled, nside), mapper):
        for index, part in parts.items():
            if index not in bins:
                bins[index] = PixelledBin(nside, keep_galaxies)
            bins[index].add(part)
    if empty := sorted(set(range(options.bins or max(bins))) - set(bins)):
        raise refuse(paths[0], f"has no galaxies in bin {empty[0] + 1}.", "Check how it is binned.")
    return [bins[index] for index in sorted(bins)]


def extra_m(options: CatalogueFormat, found: int, wanted: int | None) -> Sequence[float]:
    """For each of the bins `found`, which must be as many as `wanted` if that is known."""
    if wanted not in (None, found):
        cause = f"has {found} redshift bins, but the n(z) has {wanted}."
        raise refuse("catalogue", cause, "Name its columns.bin, or give z_edges.")
    if options.extra_m and len(options.extra_m) != found:
        cause = f"has {len(options.extra_m)} entries for {found} redshift bins."
        raise refuse("catalogue.extra_m", cause, "Give one per bin.")
    return options.extra_m or [0.0] * found


def columns_of(table: Table, names: Sequence[str]) -> dict[str, str]:
    """The table's own name for each of these columns, which it must have."""
    own = {name: table.find(name) or "" for name in names}
    if problems := [
        Problem(str(table.path), f'has no column "{name}".', suggestion(name, table.names[:200]))
        for name, found in own.items()
        if not found
    ]:
        raise InputError(*problems)
    return own


def pieces(path: Path, options: CatalogueFormat) -> list[_Piece]:
    """The parts of one file, which must have all the columns named."""
    table = MetacalTable(path) if options.metacal else open_table(path)
    wanted = options.columns.model_dump(exclude_none=True)
    if "weight" not in wanted and table.find("weight"):
        wanted["weight"] = "weight"
    own = columns_of(table, [*wanted.values(), *options.keep])
    roles = {role: own[name] for role, name in wanted.items()}
    cuts = {own[name]: value for name, value in options.keep.items()}
    return [_Piece(table, part, roles, cuts) for part in table.parts([*own.values()])]


def _selected(
    options: CatalogueFormat, piece: _Piece
) -> tuple[dict[str, Floats], Counter[Problem]]:
    """The columns of the sound galaxies that have weight and a bin, and a count of the unsound."""
    columns = piece.table.read(piece.part, [*piece.roles.values(), *piece.cuts])
    data = dict(zip(piece.roles, columns, strict=False))
    kept = np.ones(len(columns[0]), bool) & (data.get("weight", 1) != 0)
    for values, wanted in zip(columns[len(data) :], piece.cuts.values(), strict=True):
        kept &= values == wanted
    if options.z_edges:
        # In single precision, so that a redshift stored as 0.3 equals an edge of 0.3.
        edges, photoz = (np.asarray(z, np.float32) for z in (options.z_edges, data["photoz"]))
        data["bin"] = np.searchsorted(edges, photoz).astype(np.float64)
        kept &= ((data["bin"] >= 1) & (data["bin"] < len(options.z_edges))) | np.isnan(
            data["photoz"]
        )
    elif options.bin_values:
        matches = data["bin"] == np.array(options.bin_values)[:, None]
        data["bin"], kept = matches.argmax(0) + 1.0, kept & matches.any(0)
    faults: Counter[Problem] = Counter()
    sound = kept.copy()
    for role, name in piece.roles.items():
        rule, words = _RULES.get(role, (np.isfinite, "finite"))
        if count := int((bad := kept & ~rule(data[role])).sum()):
            remedy = "List the bins' values as bin_values." if role == "bin" else _DROP
            faults[
                Problem(
                    str(piece.table.path), f'values of column "{name}" are not {words}.', remedy
                )
            ] = count
            sound &= ~bad
    return data if sound.all() else {role: values[sound] for role, values in data.items()}, faults


def _bin_indices(data: dict[str, Floats]) -> np.ndarray:
    return data["bin"].astype(np.int8) - 1 if "bin" in data else np.zeros(len(data["e1"]), np.int8)


def _calibration(
    pieces: Sequence[_Piece], options: CatalogueFormat, mapper: Mapper
) -> tuple[np.ndarray, Floats]:
    """Each bin's mean shape to subtract and response to divide by, from a first pass if needed."""
    mean, response = np.zeros(MOST_BINS, complex), np.ones(MOST_BINS)
    if pieces and (options.subtract_mean or options.columns.response):
        by_piece = list(mapper(partial(_sums, options), pieces))
        weight, e1, e2, responses = np.sum([sums for sums, _ in by_piece], axis=0)
        weight[weight == 0] = np.inf
        mean = (e1 + 1j * e2) / weight * options.subtract_mean
        response = np.where(np.isfinite(weight), responses / weight, 1)
        if options.metacal:
            by_selection = selection_response(np.sum([sums for _, sums in by_piece], axis=0))
            response[: len(by_selection)] += by_selection
    if not (response > 0).all():
        raise refuse(pieces[0].table.path, "has a mean response that is not positive.", "Check it.")
    return mean, response


def _sums(options: CatalogueFormat, piece: _Piece) -> tuple[Floats, Floats | None]:
    data, _ = _selected(options, piece)
    bins, weight = _bin_indices(data), data.get("weight", np.ones(len(data["e1"])))
    columns = 1, data["e1"], data["e2"], data.get("response", 1)
    sums = np.array([np.bincount(bins, weight * x, MOST_BINS) for x in columns], np.float64)
    return sums, piece.table.selection_sums(piece.part) if isinstance(
        piece.table, MetacalTable
    ) else None


def _reduced(
    options: CatalogueFormat,
    mean: np.ndarray,
    response: Floats,
    reduce: Callable[[Galaxies], T],
    piece: _Piece,
) -> tuple[Counter[Problem], T | None]:
    data, faults = _selected(options, piece)
    bins, (q, u) = _bin_indices(data), SIGNS[options.signs]
    if not len(bins):
        return faults, None

    def column(role: str, default: float = 0) -> np.ndarray:
        return data[role] if role in data else np.full(len(bins), default, np.float32)

    e = np.empty(len(bins), complex)
    e.real = q * (data["e1"] - mean.real[bins]) / response[bins]
    e.imag = u * (data["e2"] - mean.imag[bins]) / response[bins]
    from_intrinsic = "e1_intrinsic" in data
    shapes = Shapes(
        e=e,
        weight=column("weight", 1),
        bin=bins,
        e_rms=np.hypot(data["e1_intrinsic"], data["e2_intrinsic"]) / 2**0.5
        if from_intrinsic
        else column("e_rms"),
        e_error=column("e_error"),
        m=column("m"),
        c=q * column("c1") + 1j * u * column("c2"),
        distortion=options.shapes == "distortion",
    )
    return faults, reduce(Galaxies(data["ra"], data["dec"], shapes))
