# Every target sets up what it needs in .venv. Python 3.11 or newer is the only requirement.
PYTHON ?= python3
RANKS ?= 2
BIN := .venv/bin
READY := .venv/.ready
CLUSTER_TESTS := tests/parallel/test_start_up.py tests/parallel/test_stopping.py

.PHONY: demo test test-mpi checks benchmark docs install

demo: $(READY)
	$(BIN)/mpiexec -n $(RANKS) $(BIN)/hpcwl run input_decks/quickstart.toml

test: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/pytest -n 2 --dist loadfile $(addprefix --ignore=,$(CLUSTER_TESTS))

# Those left out above, then all MPI tests with the parallel h5py. This needs micromamba.
test-mpi: $(READY)
	$(BIN)/pytest -n 2 --dist loadfile $(CLUSTER_TESTS)
	micromamba create --yes --quiet --prefix $(CURDIR)/.conda --file environment.yml
	.conda/bin/pip install --quiet --constraint constraints.txt pytest pytest-xdist pyccl
	.conda/bin/python -c "import h5py; assert h5py.get_config().mpi"
	.conda/bin/pytest -n 2 --dist loadfile tests/parallel

# The full-size checks of docs/checks.md. They print their figures, and resume in runs/.
checks: $(READY)
	$(BIN)/pytest -m slow -s

benchmark: $(READY)
	$(BIN)/python tools/benchmark.py

docs: $(READY)
	$(BIN)/python tools/deck_reference.py docs/deck.md

install: $(READY)

$(READY): constraints.txt pyproject.toml setup.py
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt --editable ".[mpich,test]"
	touch $@
