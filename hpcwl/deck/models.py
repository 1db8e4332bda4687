"""The deck as a whole, with the options for statistics, the observation and the analyses."""

from typing import Annotated, Any, Literal, Self

from pydantic import Field, NonNegativeInt, PositiveInt, field_validator, model_validator

from hpcwl.deck.catalogue import Signs
from hpcwl.deck.statistics import Statistics
from hpcwl.deck.suites import Suite
from hpcwl.deck.survey import Maps, SphereMapping, Survey
from hpcwl.deck.values import Input, Name, Several, Spread
from hpcwl.formats.healpix import Ordering
from hpcwl.maps.base import Mode
from hpcwl.options import Distinct, Options

Study = Literal["coverage", "fit", "bins", "nulls", "estimators", "contents"]


class Observation(Options):
    """The data to analyse: the mean of some mocks, the survey's catalogue, or HEALPix maps."""

    catalogue: bool = False
    """The shapes in the survey's catalogue."""
    suite: str | None = None
    """Mocks: their suite, or "suite.variant". The skies named here take no part in training."""
    skies: Distinct[NonNegativeInt] | Literal["all"] | None = None
    """Mocks: sky numbers, or "all"; by default the suite's first."""
    placements: Distinct[NonNegativeInt] | Literal["all"] = (0,)
    """Mocks: placement numbers from 0, or "all"."""
    draws: Distinct[NonNegativeInt] | Literal["all"] = (0,)
    """Mocks: draw numbers from 0, or "all"."""
    shear: Several[Input] | None = None
    """Maps: for each bin, a HEALPix file with the two components of the shear."""
    signs: Signs | None = None
    """Required with shear, as for a catalogue."""
    convergence: Several[Input] | None = None
    """Maps: for each bin, the Kaiser-Squires E map of the masked shear."""
    noise: Several[Input] | None = None
    """An independent noise map for each bin, of the same kind as the data."""
    variance: Several[Input] | None = None
    """In place of noise for shear: each bin's variance per pixel and component."""
    ordering: Ordering | None = None
    """Of maps that do not state theirs, such as .npy arrays."""
    check_signs: bool = True
    """For shear: refuse signs under which negating e2 would clearly raise E above B."""
    blind: bool | Literal["auto"] = "auto"
    """Hide where the posterior lies until `hpcwl unblind`; "auto" does so for all but mocks."""

    @model_validator(mode="after")
    def _one_kind(self) -> Self:
        allowed = {
            "catalogue": {"catalogue"},
            "suite": {"suite", "skies", "placements", "draws"},
            "shear": {
                "shear",
                "signs",
                "check_signs",
                "ordering",
                "noise" if self.noise else "variance",
            },
            "convergence": {"convergence", "noise", "ordering"},
        }
        fields = type(self).model_fields
        given = {key for key, value in self if value != fields[key].default} - {"blind"}
        if not any(getattr(self, kind) and given <= keys for kind, keys in allowed.items()):
            raise ValueError(
                f"has {', '.join(sorted(given)) or 'no data'}. Give catalogue, or suite (with any "
                "skies, placements and draws), or shear (with signs, and noise or variance), or "
                "convergence (with noise)."
            )
        if self.shear and not self.signs:
            raise ValueError('does not state the signs of its shear. Add signs = "des", say.')
        return self


class Response(Options):
    """How a parameter moves the mean, measured from variants against their own suites."""

    variants: Distinct[str]
    """Each as "suite.variant". One that changes no stored parameter stands for the value 1."""
    form: Literal["quadratic", "exponential"] | None = None
    """By default quadratic for A_IA, which takes two variants; else exponential, as eq. 23."""


class Analysis(Options):
    """A choice of entries, parameters, priors and methods."""

    suite: Name | None = None
    """The suite to train or emulate on; by default the first."""
    statistics: Distinct[str] | None = None
    """Statistics ("wph") or their blocks ("wph.s00"); by default all that were measured."""
    modes: Distinct[Mode] = ("E",)
    """The convergence modes to use."""
    bins: Distinct[PositiveInt] | None = None
    """Keep the entries that use no other bins; by default all."""
    maps: Distinct[Distinct[PositiveInt]] | None = None
    """Keep the entries of exactly these sets of bins, such as [[1], [1, 2, 3, 4]]."""
    scales: dict[str, tuple[float, float]] = Field(default_factory=dict)
    """For a statistic or block, the lowest and highest scale to keep, in its own unit."""
    parameters: Distinct[str] | None = None
    """Stored parameters to infer; by default those of Omega_m, S8, w and A_IA that vary.
    Those with a response are added, and the Gaussian likelihood emulates the others."""
    priors: dict[str, Spread] = Field(default_factory=dict)
    """By default the suite's own distributions. A number holds a parameter fixed."""
    likelihood: Literal["neural", "gaussian"] = "neural"
    """Learnt from compressed mocks, or Gaussian with an emulated mean."""
    fiducial: Name | None = None
    """Gaussian: the suite at one cosmology that gives the covariance and calibrates the mean."""
    order: int = Field(6, ge=1, le=12)
    """Gaussian: the order of the emulator's polynomial."""
    responses: dict[Annotated[str, Field(pattern=r"^[A-Za-z]\w{0,31}$")], Response] = Field(
        default_factory=dict
    )
    corrections: tuple[str, ...] = ()
    """Gaussian: variants, as "suite.variant", whose change is applied to the mean."""
    compressor: Literal["joint", "linear", "moped", "neural"] = "joint"
    """One network over all statistics, a ridge regression, plain MOPED, or the DES paper's network
    for each statistic and parameter."""
    split: Literal["folds", "skies", "draws"] | None = None
    """What keeps the likelihood from the compressor's own mocks: five compressors that each leave
    out a fold of skies (the default for "joint"), other skies, or other draws as in the paper."""
    compressor_share: float = Field(0.5, ge=0.1, le=0.9)
    """The share of skies or draws that trains the compressor; with folds, only that of checks."""
    tempered: bool = True
    """Neural: widen the likelihood by as much as its held-out skies show it to be too narrow."""
    test_share: float = Field(0.15, ge=0, le=0.5)
    """Neural: the share of skies kept out of training for coverage, if that makes 8 or more."""
    test_suite: Name | None = None
    """Test coverage on this suite instead. It must draw its parameters from across the prior."""
    max_epochs: int = Field(500, ge=1)
    """A limit for each network, which normally stops earlier on held-out skies."""
    training_seed: NonNegativeInt | None = None
    """Another start and other held-out skies for every network, from the same mocks."""
    walkers: int = Field(128, ge=8, le=100_000)
    """emcee walkers."""
    autocorrelation_times: float = Field(50, gt=0)
    """A chain has converged when it is this many autocorrelation times long."""
    max_steps: int = Field(20_000, ge=10)
    """A chain that has not converged by then fails its check."""


class Inference(Analysis):
    """Defaults for every analysis, and where training and sampling run."""

    ranks: int = Field(32, ge=1)
    """How many ranks share out the networks and chains while the others sleep."""
    device: Literal["auto", "cpu", "cuda"] = "auto"
    """Where torch trains. "auto" takes a GPU if there is one."""


class Validation(Options):
    """The checks of a run. docs/validation.md describes each."""

    contaminations: tuple[str, ...] | None = None
    """Variants, as "suite.variant", that must not shift a posterior; by default all that serve
    no other purpose."""
    largest_shift: float = Field(0.3, gt=0)
    """What a contamination may do, in standard deviations in the plane of Omega_m and S8."""
    recovery: Several[str] = ()
    """Suites at one cosmology and apart from training, whose parameters must be recovered."""
    theory: Name | None = None
    """An analysis of `power` on mocks with `b_source = 0`, to compare with halofit."""
    test_mocks: int = Field(500, ge=24, le=100_000)
    """The most mocks whose posteriors test the coverage of each analysis."""
    null_mocks: int = Field(96, ge=24, le=10_000)
    """The most mocks that are made again to measure their B modes and noise."""
    sky_counts: tuple[Annotated[int, Field(ge=16)], ...] = Field((), max_length=16)
    """Train each neural analysis again on this many skies, and draw its figure of merit."""
    skip: tuple[Study, ...] = ()
    """Studies to leave out. The report lists them."""


class Deck(Options):
    """Everything that a run depends on."""

    seed: NonNegativeInt = 0
    """The root of every random stream."""
    maps: Maps = SphereMapping()
    survey: Survey
    suites: dict[Name, Suite] = Field(min_length=1)
    statistics: Statistics
    observation: Observation | None = None
    analyses: dict[Name, Analysis] = Field(default_factory=dict)
    inference: Inference = Inference()
    validation: Validation = Validation()

    @field_validator("maps", mode="before")
    @classmethod
    def _geometry(cls, maps: Any) -> Any:
        if not isinstance(maps, dict):
            return maps
        flat = "nside" not in maps and any("arcmin" in key for key in maps)
        return {"kind": "flat" if flat else "sphere"} | maps
