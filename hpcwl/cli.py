"""The hpcwl command. Heavy modules are imported by the commands that need them."""

import gc
import re
import sys
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any, NoReturn

import click

from hpcwl import __version__, threads
from hpcwl.parallel import stopping
from hpcwl.parallel.stopping import Stopped
from hpcwl.pipeline import STAGES

if TYPE_CHECKING:
    from hpcwl.parallel.world import Team

_DECKS = Path(__file__).parent / "input_decks"
_deck = click.argument("deck", type=click.Path(path_type=Path))
_settings = click.option(
    "--set", "settings", multiple=True, metavar="KEY=VALUE", help="Override a deck option."
)


def _seconds(_context: click.Context, _option: click.Parameter, text: str | None) -> int | None:
    """Schedulers disagree on what a shorter form means, so only the full one is taken."""
    if text is None:
        return None
    parts = re.fullmatch(r"(?:(\d{1,3})-)?(\d{1,4}):([0-5]\d):([0-5]\d)", text.strip())
    units = zip(parts.groups("0"), (86400, 3600, 60, 1), strict=True) if parts else ()
    if not (seconds := sum(int(count) * unit for count, unit in units)):
        raise click.BadParameter(f'"{text}" is no length of time. Give H:MM:SS or D-HH:MM:SS.')
    return seconds


@click.group(context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__)
def main() -> None:
    """Cosmological posteriors from weak-lensing simulations and maps.

    Exit status: 0 done, 2 bad deck or input, 3 a check failed, 75 stopped but resumable.
    """


@main.command()
@_deck
@click.option(
    "-o", "--output", type=click.Path(path_type=Path), help="Run folder [runs/<deck name>]."
)
@click.option("--until", type=click.Choice(STAGES), default=STAGES[-1], help="The last stage.")
@click.option(
    "--wall-time",
    callback=_seconds,
    metavar="H:MM:SS",
    help="Stop after this long, with status 75.",
)
@_settings
def run(
    deck: Path, output: Path | None, until: str, wall_time: float | None, settings: tuple[str, ...]
) -> None:
    """Run DECK, alone or under mpiexec or srun. Running it again resumes."""
    if wall_time:
        stopping.listen()
        stopping.after(wall_time)

    def work(world: "Team") -> int:
        from hpcwl.pipeline import driver

        return driver.run(deck, settings, output or Path("runs") / deck.stem, until, world)

    _on_all_ranks(work)


@main.command()
@_deck
@click.option(
    "--ranks", type=click.IntRange(1, 1 << 20), help="Time a sample, and estimate the cost."
)
@_settings
def check(deck: Path, ranks: int | None, settings: tuple[str, ...]) -> None:
    """List every problem with DECK and its inputs, or the size and cost of its run."""

    def work(world: "Team") -> int:
        from hpcwl.pipeline import driver

        return driver.check(deck, settings, ranks, world)

    _on_all_ranks(work)


@main.command()
@click.argument("folder", type=click.Path(path_type=Path))
def status(folder: Path) -> None:
    """Show how far the run in FOLDER has come. This is safe beside a live run."""
    from hpcwl.errors import InputError
    from hpcwl.pipeline import status

    try:
        click.echo(status.status(folder))
    except InputError as error:
        click.echo(error.report(), err=True)
        sys.exit(2)


@main.command()
@click.argument("folder", type=click.Path(path_type=Path))
def unblind(folder: Path) -> None:
    """Reveal the result in FOLDER, and record when and with which checks passed."""

    def work(world: "Team") -> int:
        from hpcwl.pipeline import driver

        return driver.unblind(folder, world)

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
@click.option("--nside", type=int, help="Make HEALPix maps.")
@click.option("--pixel-arcmin", type=float, help="Make flat maps with pixels of this side.")
@click.option("--smooth-arcmin", type=float, help="Gaussian sigma [flat: 2; HEALPix: 0].")
@click.option("--survey", "preset", help="des_y3, hsc_y1, hsc_y3 or kids_1000.")
@click.option("--signs", help="des [default], hsc, iau, or healpix for (e1, e2) = (Q, U).")
@click.option("--columns", multiple=True, metavar="ROLE=NAME,...", help="For ra, e1, bin, ...")
@click.option("--drop-bad", is_flag=True, help="Cut galaxies with impossible values.")
@click.option("--set", "settings", multiple=True, metavar="KEY=VALUE", help="Any catalogue option.")
def map_(
    catalogue: tuple[str, ...],
    output: Path,
    columns: tuple[str, ...],
    settings: tuple[str, ...],
    **options: Any,
) -> None:
    """Make E- and B-mode mass maps of CATALOGUE, and a PNG of them.

    CATALOGUE is FITS, HDF5, Parquet or text tables with ra, dec, e1, e2 and any weight.
    """
    if (options["nside"] is None) == (options["pixel_arcmin"] is None):
        raise click.UsageError("Give either --nside or --pixel-arcmin.")
    given = {key: value for key, value in options.items() if value is not None}
    maps = {
        key: given.pop(key) for key in ("nside", "pixel_arcmin", "smooth_arcmin") if key in given
    }
    named = dict(pair.strip().partition("=")[::2] for text in columns for pair in text.split(","))
    given |= {"path": catalogue, "columns": named}

    def work(world: "Team") -> int:
        from hpcwl.deck.load import apply_setting
        from hpcwl.pipeline.mass_map import make_map

        def make(mapper: Any) -> int:
            for setting in settings:
                apply_setting(setting, given)
            return make_map({"catalogue": given, "maps": maps}, output, mapper)

        return world.led(make)

    _on_all_ranks(work)


@main.command()
@click.argument("maps", nargs=-1, required=True)
@click.option(
    "--statistics",
    required=True,
    metavar="NAME,...",
    help="moments, wph, scattering, power, scattering_spectra, morphology, or a plug-in.",
)
@click.option(
    "-o", "--output", type=click.Path(path_type=Path), required=True, help="OUT.csv or .h5"
)
@click.option("--pixel-arcmin", type=float, help="For flat maps that do not state it.")
@click.option("--mask", help="A map of 1 where the others are observed and 0 elsewhere.")
@click.option("--ordering", help="RING or NESTED, for HEALPix maps that do not state it.")
@click.option("--lmax", type=int, help="For HEALPix maps [2 nside].")
@click.option("--exact", is_flag=True, help="Measure on full grids.")
@click.option(
    "--set", "settings", multiple=True, metavar="KEY=VALUE", help="Such as wph.scales=[1,2]."
)
def measure(
    maps: tuple[str, ...], statistics: str, output: Path, settings: tuple[str, ...], **options: Any
) -> None:
    """Measure flat or HEALPix convergence MAPS, alone or under mpiexec or srun."""

    def work(world: "Team") -> int:
        # healpy would spend a third of a second importing it, and nothing is drawn.
        sys.modules.setdefault("matplotlib", None)  # type: ignore[arg-type]
        from hpcwl.pipeline.measure import measure

        return measure(maps, statistics, options, settings, output, world)

    _on_all_ranks(work)


def _on_all_ranks(work: Callable[["Team"], int]) -> NoReturn:
    """Exit with the status of `work`. An error on any rank ends them all."""
    gc.set_threshold(100_000)  # Imports make millions of objects, and no garbage.
    stopping.listen()
    asked = threads.asked()
    threads.confine_libraries()
    try:
        from hpcwl.parallel.world import Team
    except RuntimeError as error:
        raise click.ClickException(
            f"No MPI library was found ({str(error).splitlines()[0]}). "
            "On a cluster, load its MPI module; on a laptop, pip install mpich."
        ) from error
    stopping.listen()  # Some MPI libraries put their own handlers in.
    world = Team()
    threads.use(threads.share(threads.cores(), world.node.allgather(threads.cores()), asked))
    try:
        world.check_launcher()
        status = work(world)
    except Stopped:
        world.say("Stopped on request. The same command resumes.")
        status = 75
    except Exception as error:
        world.fail(error)
    gc.freeze()  # Or Python would walk them all again as it exits.
    sys.exit(status)
