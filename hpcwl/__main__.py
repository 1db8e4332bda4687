"""python -m hpcwl"""

from hpcwl.cli import main

main(prog_name="hpcwl")
