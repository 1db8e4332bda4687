"""The tutorial, exactly as it is printed."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
from support import ROOT

from hpcwl import load


@pytest.mark.slow
def test_the_tutorial_ends_unblinded_at_its_truth(tmp_path):
    text = (ROOT / "docs/tutorial.md").read_text()
    for language, name in ("python", "inputs.py"), ("toml", "mine.toml"):
        (tmp_path / name).write_text(re.findall(f"```{language}\n(.*?)```", text, re.DOTALL)[0])
    path = {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    for line in ["python inputs.py", *re.findall(r"\n    ((?:hpcwl|mpiexec) .*)", text)]:
        if "unblind" in line:
            assert load(tmp_path / "runs/mine").blind
        subprocess.run(line.split(), cwd=tmp_path, env=os.environ | path, check=True)
    for result in load(tmp_path / "runs/mine").summary["analyses"].values():
        for name, truth in {"Omega_m": 0.3, "S8": 0.8}.items():
            found = result["parameters"][name]
            assert abs(found["mean"] - truth) < 3 * found["std"] < 0.15
