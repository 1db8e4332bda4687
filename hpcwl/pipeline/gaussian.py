"""The mocks behind a Gaussian likelihood: choosing and checking them, and fitting it to them."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from hpcwl.arrays import Flags, Floats
from hpcwl.deck.load import suggestion
from hpcwl.deck.models import Analysis, Response
from hpcwl.errors import InputError, Problem, collecting, refuse
from hpcwl.inference import gaussian
from hpcwl.inference.emulator import Emulator, noise_share, term_count
from hpcwl.inference.preparation import Weights
from hpcwl.pipeline.suites import Mocks, Pair, SuitePlan, paired
from hpcwl.skies.design import COSMOLOGICAL, even_share

# Parameters that are positive by nature. The emulator takes their logarithms.
_POSITIVE = {"Omega_m", "S8", "sigma_8", "n_s", "h", "Omega_b_h2"}


@dataclass(frozen=True, kw_only=True)
class GaussianMocks:
    """All that one Gaussian likelihood is made from."""

    parameters: tuple[str, ...]
    order: int
    varied: Mocks
    fiducial: Mocks
    responses: dict[str, tuple[bool, dict[float, Pair]]]  # Whether exponential; pairs by step.
    corrections: list[Pair]

    @property
    def emulated(self) -> list[str]:
        return [name for name in self.parameters if name not in self.responses]

    @property
    def first_half(self) -> Flags:
        """Half of the varied mocks, with other noise than the rest and if possible all skies."""
        index = self.varied.suite.index[self.varied.rows]
        by = next((key for key in ("placement", "draw") if index[key].any()), "sky")
        return even_share(index[by], 0.5)

    def all_mocks(self) -> list[Mocks]:
        pairs = [pair for _, by_step in self.responses.values() for pair in by_step.values()]
        both = [mocks for p in pairs + self.corrections for mocks in (p.variant, p.baseline)]
        return [self.varied, self.fiducial, *both]


def plan_gaussian(
    where: Callable[[str], str],
    options: Analysis,
    suites: Mapping[str, SuitePlan],
    usable: Callable[[SuitePlan], Flags],
    entries: int,
    sky_fraction: float,
) -> GaussianMocks:
    """`options` has its suite and parameters filled in; `where` gives the full key of an option."""
    if options.fiducial not in suites:
        remedy = suggestion(options.fiducial or "", suites)
        raise refuse(where("fiducial"), "must name the suite that gives the covariance.", remedy)
    varied, fiducial = (
        Mocks(suites[name], np.flatnonzero(usable(suites[name])))
        for name in (str(options.suite), str(options.fiducial))
    )
    parameters = options.parameters or ()
    problems: list[Problem] = []
    responses, corrections = {}, []
    for name, response in options.responses.items():
        with collecting(problems):
            key = f"{where('responses')}.{name}"
            responses[name] = _response(key, name, response, suites, fiducial.suite)
    with collecting(problems):
        corrections = [paired(where("corrections"), name, suites) for name in options.corrections]
    plan = GaussianMocks(
        parameters=parameters,
        order=options.order,
        varied=varied,
        fiducial=fiducial,
        responses={name: responses[name] for name in parameters if name in responses},
        corrections=corrections,
    )
    emulated = [name for name in parameters if name not in options.responses]
    with collecting(problems):
        _check_fiducial(where("fiducial"), plan, emulated, entries, sky_fraction)
    with collecting(problems):
        _check_order(where("order"), plan, emulated)
    if problems:
        raise InputError(*problems)
    return plan


def _response(
    where: str, name: str, response: Response, suites: Mapping[str, SuitePlan], fiducial: SuitePlan
) -> tuple[bool, dict[float, Pair]]:
    stored = fiducial.parameters.dtype.names or ()
    by_step = {}
    for pair in (paired(where, variant, suites) for variant in response.variants):
        after, before = pair.variant.values(stored), pair.baseline.values(stored)
        moved = [
            key for key, differs in zip(stored, (after != before).any(0), strict=True) if differs
        ]
        if moved != ([name] if name in stored else []):
            cause = f'"{pair.variant.suite.name}" changes {", ".join(moved) or "no parameter"}.'
            raise refuse(where, cause, "A response's variants must change its parameter alone.")
        step = 1.0
        if name in stored:
            step = float(pair.variant.values([name])[0, 0] - fiducial.parameters[name][0])
            fixed = not pair.variant.suite.varies(name) and not fiducial.varies(name)
            if not fixed or (pair.baseline.values([name]) != fiducial.parameters[name][0]).any():
                cause = (
                    "is not fixed in its variant, or differs between its suite and the fiducial."
                )
                raise refuse(where, cause, "Give it one value in each.")
        by_step[step] = pair
    exponential = (
        response.form or ("quadratic" if name == "A_IA" else "exponential")
    ) != "quadratic"
    if len(by_step) < max(len(response.variants), 2 - exponential):
        remedy = 'Give variants at different values, two or more unless form = "exponential".'
        raise refuse(where, f"has {len(by_step)} distinct values besides the fiducial.", remedy)
    return exponential, by_step


def _check_fiducial(
    where: str, plan: GaussianMocks, emulated: Sequence[str], entries: int, sky_fraction: float
) -> None:
    suite = plan.fiducial.suite
    if varying := [name for name in {*COSMOLOGICAL, *emulated} if suite.varies(name)]:
        cause = f'suite "{suite.name}" varies {", ".join(sorted(varying))}.'
        raise refuse(where, cause, "Fix the cosmology and the emulated parameters in it.")
    stored = suite.beside(plan.parameters)
    if lost := [
        name for name in stored if plan.varied.suite.varies(name) and not suite.varies(name)
    ]:
        raise refuse(
            where,
            f"nothing would marginalise {', '.join(lost)}, which only the emulated suite varies.",
            "Infer them, draw them in the fiducial suite too, or fix them in the emulated one.",
        )
    independent = plan.fiducial.independent(sky_fraction)
    if independent < entries + gaussian.SPARE_MOCKS or (suite.matched and suite.index["sky"].any()):
        raise refuse(
            where,
            f'suite "{suite.name}" has {independent} independent placements, too few for the '
            f"covariance of {entries} entries.",
            f"Give it at least {entries + gaussian.SPARE_MOCKS}, better {4 * entries}, unmatched.",
        )
    for name in emulated:
        simulated = plan.varied.values([name])
        if not simulated.min() <= suite.parameters[name][0] <= simulated.max():
            cause = f'its {name} is outside the range of suite "{plan.varied.suite.name}".'
            raise refuse(where, cause, "Move it inside, where the emulator can be calibrated.")


def _check_order(where: str, plan: GaussianMocks, emulated: Sequence[str]) -> None:
    if not emulated:
        raise refuse(where, "no parameter is emulated.", "Infer one that has no response.")
    terms, values = term_count(len(emulated), plan.order), plan.varied.values(emulated)
    points = min(
        len(np.unique(values[half], axis=0)) for half in (plan.first_half, ~plan.first_half)
    )
    cosmological = [name for name in emulated if name in (*COSMOLOGICAL, "sigma_8")]
    skies = len(np.unique(plan.varied.skies))
    if points <= terms or skies <= term_count(len(cosmological), plan.order):
        raise refuse(
            where,
            f"order {plan.order} in {len(emulated)} parameters has {terms} terms, too many for "
            f'the {skies} skies of suite "{plan.varied.suite.name}".',
            "Lower it, or add skies with at least two placements each.",
        )


def fit_gaussian(
    plan: GaussianMocks, vectors: Callable[[Mocks], Floats], positive: Flags
) -> Weights:
    """The likelihood's arrays, with two measures of its emulator's error."""

    def change(pair: Pair) -> Floats:
        return gaussian.change(
            vectors(pair.variant).mean(0), vectors(pair.baseline).mean(0), positive
        )

    points, varied = plan.varied.values(plan.emulated), vectors(plan.varied)
    logged = np.array([name in _POSITIVE for name in plan.emulated])
    emulator, first, second = (
        Emulator.fit(points[rows], varied[rows], plan.order, logged)
        for rows in (slice(None), plan.first_half, ~plan.first_half)
    )
    fiducial, stored = vectors(plan.fiducial), plan.fiducial.suite.parameters
    anchor = fiducial.mean(0)
    for pair in plan.corrections:
        anchor = gaussian.changed(anchor, change(pair), positive)
    responses = [
        gaussian.fit_response(
            np.array([*pairs]), np.array([*map(change, pairs.values())]), positive, exponential=form
        )
        for form, pairs in plan.responses.values()
    ]
    likelihood = gaussian.GaussianLikelihood(
        emulator=emulator,
        emulated=np.array([plan.parameters.index(name) for name in plan.emulated]),
        responding=np.array([plan.parameters.index(name) for name in plan.responses], int),
        responses=np.reshape(responses, (-1, 2, len(anchor))),
        exponential=np.array([form for form, _ in plan.responses.values()], bool),
        fiducial=np.array(
            [stored[n][0] if n in (stored.dtype.names or ()) else 0 for n in plan.parameters]
        ),
        anchor=anchor,
        positive=positive,
        whitening=gaussian.whitening_of(fiducial),
        mocks=len(fiducial),
    )
    errors = emulator.left_out_residuals(points, varied, plan.varied.skies) / fiducial.std(0)
    at = likelihood.fiducial[likelihood.emulated]
    return replace(
        likelihood,
        left_out_error=np.median(np.sqrt(np.mean(errors**2, axis=1))),
        noise_share=noise_share((first, second), at, points.std(0) / 4, likelihood.whitening),
    ).save()
