PYTHON_VERSION := $(shell cat .python-version)
PYTHON ?= python$(PYTHON_VERSION)
BIN := .venv/bin
INSTALLED := .venv/installed
NODE_MODULES := node_modules/.package-lock.json

.PHONY: install venv tools demo test pytest quick pytest-quick lint lint-pages data pins

install: $(INSTALLED)

# pip installs torch, because it honours the user's index and wheel settings. uv installs the rest in a tenth of the time.
$(INSTALLED): .python-version pyproject.toml requirements.txt
	@$(BIN)/python -V 2> /dev/null | grep -qF 'Python $(PYTHON_VERSION).' || $(MAKE) --silent venv
	$(BIN)/pip install --quiet --no-compile --constraint requirements.txt uv torch torchvision
	$(BIN)/uv pip install --quiet --compile-bytecode --python $(BIN)/python --constraint requirements.txt --editable ".[dev]"
	touch $@

# Where that Python is not on the PATH, uv finds it or fetches it.
venv:
	rm -rf .venv
	$(PYTHON) -m venv .venv 2> /dev/null || { \
		python3 -m venv build/uv && build/uv/bin/pip install --quiet --constraint requirements.txt uv && \
		build/uv/bin/uv venv --quiet --clear --seed --no-project --python $(PYTHON_VERSION) .venv; }

# The programs that some tests drive. Prometheus is only unpacked, since its package starts a daemon.
AS_ROOT := $(shell test "$$(id -u)" = 0 || echo sudo)
APT_INSTALL := $(AS_ROOT) env DEBIAN_FRONTEND=noninteractive apt-get install -qq --no-install-recommends
tools: build/tools/usr/bin/prometheus build/conda/bin/python3.12 build/conda/bin/ogr2ogr build/gpu-box/bin/torchrun $(NODE_MODULES)
build/tools/usr/bin/prometheus:
	$(AS_ROOT) apt-get update -qq
	command -v chromium || $(APT_INSTALL) chromium > /dev/null
	ls /usr/lib/postgresql/*/bin/initdb || $(APT_INSTALL) postgresql > /dev/null
	mkdir -p build/tools && cd build/tools && apt-get download -qq prometheus
	dpkg --extract build/tools/prometheus_*.deb build/tools
build/conda/bin/python3.12:
	micromamba create --quiet --yes --prefix $(CURDIR)/build/conda --override-channels --channel conda-forge \
		seaweedfs kubernetes-server kubernetes-client etcd kustomize docker-compose python=3.12
build/conda/bin/ogr2ogr: | build/conda/bin/python3.12
	micromamba install --quiet --yes --prefix $(CURDIR)/build/conda --override-channels --channel conda-forge libgdal-core
# As a vendor's image has it: Python 3.12, an older torch, and none of the MLOps tools.
build/gpu-box/bin/torchrun: src/soyops/pins/terminal.txt | build/conda/bin/python3.12 $(INSTALLED)
	$(BIN)/uv venv --quiet --clear --no-project --python build/conda/bin/python3.12 build/gpu-box
	$(BIN)/uv pip install --quiet --python build/gpu-box --requirements src/soyops/pins/terminal.txt \
		torch==2.11.0 torchvision timm onnx scipy
	touch $@

# Node.js only checks the pages' scripts. Where the PATH has no version 26 or later, conda-forge supplies it.
NODE := $(shell test "$$(node -p 'parseInt(process.versions.node)' 2> /dev/null)" -ge 26 2> /dev/null || echo build/node/bin/node)
NPM := PATH="$(CURDIR)/build/node/bin:$$PATH" npm
build/node/bin/node:
	@command -v micromamba > /dev/null || { echo "Checking the pages needs Node.js 26, or micromamba to install it."; exit 1; }
	micromamba create --quiet --yes --prefix $(CURDIR)/build/node --override-channels --channel conda-forge nodejs=26
$(NODE_MODULES): package.json package-lock.json | $(NODE)
	$(NPM) ci --ignore-scripts --no-audit --no-fund

demo: install
	$(BIN)/soyops demo

test: install
	@if command -v micromamba > /dev/null; then $(MAKE) --silent build/conda/bin/python3.12 || true; fi
	@$(MAKE) --jobs 2 lint pytest

# Most tests wait on a command that uses one core, so two tests at once beat two threads in one.
# Huge pages make their many starts a tenth quicker.
PYTEST := OMP_NUM_THREADS=1 GLIBC_TUNABLES=glibc.malloc.hugetlb=1 $(BIN)/pytest --numprocesses auto --maxprocesses 4 --dist worksteal
pytest: install
	$(PYTEST)

quick: install
	@$(MAKE) --jobs 2 lint pytest-quick

# These train nothing and start no server.
QUICK_TESTS := tests/data tests/reviews/test_field_gate.py tests/reviews/test_queue.py \
	$(patsubst %,tests/test_%.py,docs evaluator files gate images inference remedies schedule scoring)
pytest-quick: install
	$(PYTEST) -m "not slow" $(QUICK_TESTS)

# mypy and import-linter do not follow setuptools' package-dir, so they are shown the package as a wheel lays it out.
lint: install lint-pages
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	rm -rf build/lint && mkdir -p build/lint
	cp -Rp src/soyops build/lint/ && cp -Rp components pipelines serving build/lint/soyops/
	MYPYPATH=build/lint $(BIN)/mypy build/lint/soyops benchmarks
	PYTHONPATH=build/lint $(BIN)/lint-imports --no-cache

lint-pages: $(NODE_MODULES)
	$(NPM) run --silent lint

data: install
	$(BIN)/python -c "import pathlib, soyops.sample.export as sample; sample.write_sample(pathlib.Path('data'))"
	DVC_NO_ANALYTICS=1 $(BIN)/dvc status data.dvc

# After changing the dependencies. What torch needs for CUDA differs by machine, so torch chooses that.
# Macs take an older OpenCV and rasterio, which pyproject.toml names.
pins:
	$(BIN)/uv pip freeze --quiet --python $(BIN)/python --exclude-editable \
		| grep -viE '^(nvidia-(cu|n)|cuda-|triton|pip=|setuptools=)' | sed 's/+.*//' \
		| sed -E "/^(opencv|rasterio)/s/$$/; sys_platform != 'darwin'/" > requirements.txt
