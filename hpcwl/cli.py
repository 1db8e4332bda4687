"""The hpcwl command. Heavy modules are imported by the commands that need them."""

import os
import sys
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, NoReturn

import click

from hpcwl import __version__
from hpcwl.pipeline import STAGES

if TYPE_CHECKING:
    from hpcwl.parallel.world import Team

_DECKS = Path(__file__).parent / "input_decks"
_deck = click.argument("deck", type=click.Path(path_type=Path))
_settings = click.option(
    "--set", "settings", multiple=True, metavar="KEY=VALUE", help="Override a deck option."
)


@click.group(context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__)
def main() -> None:
    """Cosmological posteriors from weak-lensing simulations and maps.

    Exit status: 0 done, 2 bad deck or input, 3 a check failed, 75 stopped but resumable.
    """
    # Ranks are the unit of parallel work; each library would otherwise take every core.
    for name in "OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS":
        os.environ.setdefault(name, "1")


@main.command()
@_deck
@click.option(
    "-o", "--output", type=click.Path(path_type=Path), help="Run folder [runs/<deck name>]."
)
@click.option("--until", type=click.Choice(STAGES), default=STAGES[-1], help="The last stage.")
@_settings
def run(deck: Path, output: Path | None, until: str, settings: tuple[str, ...]) -> None:
    """Run DECK, alone or under mpiexec or srun. Running it again resumes."""

    def work(world: "Team") -> int:
        from hpcwl.pipeline import driver

        return driver.run(deck, settings, output or Path("runs") / deck.stem, until, world)

    _on_all_ranks(work)


@main.command()
@_deck
@_settings
def check(deck: Path, settings: tuple[str, ...]) -> None:
    """List every problem with DECK and its inputs, or the size of its run."""

    def work(world: "Team") -> int:
        from hpcwl.pipeline import driver

        return driver.check(deck, settings, world)

    _on_all_ranks(work)


@main.command()
@click.argument("name", type=click.Choice(sorted(path.stem for path in _DECKS.glob("*.toml"))))
def init(name: str) -> None:
    """Copy a shipped deck into this folder."""
    target = Path(f"{name}.toml")
    try:
        with target.open("xb") as file:
            file.write((_DECKS / target).read_bytes())
    except OSError as error:
        raise click.UsageError(
            f"Cannot write {target}: {error.strerror}. Move it away, or use another folder."
        ) from error
    click.echo(f"Wrote {target}. Next: hpcwl check {target}, then hpcwl run {target}")


@main.command("map")
@click.argument("catalogue", nargs=-1, required=True)
@click.option("-o", "--output", type=click.Path(path_type=Path), required=True, help="MAP.fits")
@click.option("--pixel-arcmin", type=float, required=True, help="The side of a pixel.")
@click.option("--smooth-arcmin", type=float, help="Sigma of the Gaussian smoothing [2].")
@click.option("--survey", help="Take columns, signs, bins and calibration from: hsc_y1.")
@click.option("--signs", help="des [default], hsc, or healpix for (e1, e2) = (Q, U).")
@click.option("--shapes", help="shear [default], or distortion, which needs an e_rms column.")
@click.option("--z-edges", metavar="Z,Z,...", help="Bins of the photoz column.")
@click.option(
    "--columns",
    multiple=True,
    metavar="ROLE=NAME,...",
    help="Names for ra, dec, e1, e2, weight, bin, photoz, e_rms, e_error, m, c1 or c2.",
)
def map_(
    catalogue: tuple[str, ...],
    output: Path,
    pixel_arcmin: float,
    smooth_arcmin: float | None,
    survey: str | None,
    z_edges: str | None,
    columns: tuple[str, ...],
    **conventions: str | None,
) -> None:
    """Make flat E- and B-mode mass maps of each field in CATALOGUE, and a PNG of them.

    CATALOGUE is one or more FITS or text tables with ra, dec, e1, e2 and any weight.
    """
    from hpcwl.errors import InputError
    from hpcwl.pipeline.mass_map import make_map

    def given(**options: object) -> dict[str, object]:
        return {key: value for key, value in options.items() if value is not None}

    named = dict(pair.strip().partition("=")[::2] for text in columns for pair in text.split(","))
    edges = z_edges.split(",") if z_edges else None
    options = {
        "catalogue": given(
            path=catalogue, preset=survey, z_edges=edges, columns=named, **conventions
        ),
        "maps": given(pixel_arcmin=pixel_arcmin, smooth_arcmin=smooth_arcmin),
    }
    try:
        click.echo(make_map(options, output))
    except InputError as error:
        click.echo(error.report(), err=True)
        sys.exit(2)


def _on_all_ranks(work: Callable[["Team"], int]) -> NoReturn:
    """Exit with the status of `work`. An error on any rank ends them all."""
    try:
        from hpcwl.parallel.world import Team
    except RuntimeError as error:
        raise click.ClickException(
            f"No MPI library was found ({str(error).splitlines()[0]}). "
            "On a cluster, load its MPI module; on a laptop, pip install mpich."
        ) from error
    world = Team()
    try:
        status = work(world)
    except (Exception, KeyboardInterrupt) as error:
        world.fail(error)
    sys.exit(status)
