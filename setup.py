"""Packaging. Tool settings are in pyproject.toml."""

from setuptools import find_packages, setup

setup(
    packages=find_packages(include=["hpcwl", "hpcwl.*"]),
    package_data={"hpcwl": ["input_decks/*.toml", "py.typed"], "hpcwl.report": ["report.html"]},
)
