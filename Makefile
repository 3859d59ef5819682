PYTHON ?= python3
BIN := .venv/bin

.PHONY: install demo test lint

install: .venv/installed

.venv/installed: setup.py
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --upgrade pip
	$(BIN)/pip install --quiet --no-compile --editable ".[dask,gcp,hdf5,hf,s3,tensorboard,dev]"
	touch $@

demo: install
	$(BIN)/framesift demo

# With no cached bytecode, each process that a test starts would compile torch and Beam anew.
# Tests of servers and clusters mostly wait, so a third process pays on two cores. In this order, long files come early.
# glibc would hand each freed tensor back to the kernel, and have it zeroed anew for the next.
test: export MALLOC_MMAP_THRESHOLD_ = 33554432
test: export MALLOC_TRIM_THRESHOLD_ = 536870912
test: lint
	PYTHONDONTWRITEBYTECODE= OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses 3 --dist loadfile --no-loadscope-reorder

# mypy can't follow setup.py's package_dir, so it gets a folder of links under the installed name.
lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	mkdir -p build/typing/framesift
	for name in schemas models pipeline cli; do ln -sfn $(CURDIR)/$$name build/typing/framesift/$$name; done
	cd build/typing && MYPYPATH=. $(CURDIR)/$(BIN)/mypy --config-file $(CURDIR)/pyproject.toml -p framesift
