"""Share out independent jobs, each of which leaves a file of arrays named by its inputs."""

import zipfile
from collections.abc import Callable
from pathlib import Path

from hpcwl.errors import unsuitable
from hpcwl.inference.preparation import Weights
from hpcwl.parallel.world import Team
from hpcwl.pipeline.models import save_weights
from hpcwl.pipeline.progress import pool_with_progress

Jobs = dict[str, Callable[[], Weights]]


def _is_whole(path: Path) -> bool:
    try:
        with zipfile.ZipFile(path) as archive:
            return archive.testzip() is None
    except (OSError, zipfile.BadZipFile):
        return False


def share_out(
    what: str, jobs: Jobs, folder: Path, team: Team, first: Callable[[], None] = lambda: None
) -> None:
    """Do the jobs whose files are missing or damaged. If there are any, the root calls `first`."""

    def missing() -> list[str]:
        if files := [file for file in jobs if not _is_whole(folder / file)]:
            first()
        return files

    files = team.from_root(missing)
    with pool_with_progress(team, what, len(files)) as pool:

        def work(file: str) -> None:
            try:
                with unsuitable("the analysis"):
                    save_weights(folder / file, jobs[file]())
            except Exception as error:
                error.add_note(f"making {file}")
                raise
            pool.advance(1)

        pool.map(work, files)
