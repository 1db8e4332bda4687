"""Time hpcwl beside its peers, in one run and on one core, and print the manual's table.

Peers are used if they can be imported: Sihao Cheng's `scattering`, kymatio, pywph and sbi.
"""

import argparse
from importlib import import_module
from inspect import signature
from pathlib import Path

from hpcwl import threads

QUICKSTART = Path(__file__).parents[1] / "input_decks/quickstart.toml"
CASES = {
    "measuring": "mocks",
    "whole_des": "mocks",
    "whole_hsc": "mocks",
    "scattering": "wavelets",
    "harmonics": "wavelets",
    "lognormal": "skies",
    "posterior": "inference",
    "commands": "commands",
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=CASES, default=CASES)
    parser.add_argument("--polygon", type=Path, help="the DES outline, as RA and Dec in text")
    parser.add_argument("--deck", type=Path, default=QUICKSTART, help="whose summaries to learn")
    arguments = parser.parse_args()
    threads.confine_libraries()
    threads.use(1)
    import ducc0
    from speed.timing import HEADER, unit_s

    print(
        f"ducc0 runs as {ducc0.misc.cpu_info()['active_profile']}; T = {unit_s():.3f} s\n{HEADER}"
    )
    for name in arguments.only:
        case = getattr(import_module(f"speed.{CASES[name]}"), name)
        for row in case(*(getattr(arguments, key) for key in signature(case).parameters)):
            print(row, flush=True)


if __name__ == "__main__":
    main()
