PYTHON ?= python3
VENV := $(CURDIR)/.venv
USERS_PATH := $(PATH)
export PATH := $(VENV)/bin:$(PATH)
unexport PYTHONDONTWRITEBYTECODE

TWO_AT_A_TIME := --jobs=2 --keep-going --no-print-directory $(if $(filter output-sync,$(.FEATURES)),--output-sync=target)
LANES := test-cluster test-torch test-plain test-cluster-torch test-lowest lint
LINTERS := lint-ruff lint-format lint-types lint-imports lint-shell
PASSED := .venv/passed-lanes
LOWEST := .venv/lowest
FOR_PYTHON ?= 3.12
FOR_MACHINE ?= x86_64
SELECTED = not exhaustive
QUICK := not (cluster or torch or slow or exhaustive)

.PHONY: demo check test test-all test-gpu gpu-wheels record docs test-quick system-packages $(LANES) $(LINTERS)

demo: .venv/.torch  ## Run the first job on this machine, through to its verdict
	.venv/bin/hpckit run digits --site local

check: .venv/.dev  ## The quick loop: the linters, and the tests that start no job
	@$(MAKE) $(TWO_AT_A_TIME) test-quick $(LINTERS)

test:  ## What CI runs. As root on Debian this unpacks Slurm and starts the test clusters.
	@$(MAKE) $(TWO_AT_A_TIME) .venv/.everything system-packages
	@rm -rf $(PASSED) && mkdir $(PASSED)
	@$(MAKE) $(TWO_AT_A_TIME) $(addprefix lane-,$(LANES))
	@failed=$$(for lane in $(LANES); do [ -e $(PASSED)/$$lane ] || echo $$lane; done); \
		if [ -n "$$failed" ]; then echo "Failed:" $$failed; exit 1; fi

test-all:  ## The same, and the tests marked `exhaustive`
	@exec $(MAKE) --no-print-directory test SELECTED="exhaustive or not exhaustive"

test-gpu:  ## On a machine with a GPU and its own torch; installs nothing. K=NAME chooses tests, DEVICE=cpu tries them out
	@PATH="$(USERS_PATH)" exec $(PYTHON) tests/gpu/run.py $(if $(filter cpu,$(DEVICE)),--cpu) $(K)

gpu-wheels:  ## Download hpckit's dependencies into gpu-wheels/, for a `make test-gpu` that has no network
	rm -rf gpu-wheels
	$(PYTHON) -m pip download --quiet --dest gpu-wheels --only-binary=:all: --python-version $(FOR_PYTHON) \
		$(foreach glibc,2014 _2_17 _2_24 _2_26 _2_27 _2_28,--platform manylinux$(glibc)_$(FOR_MACHINE)) .

record: .venv/.everything  ## Record the scenarios in tests/recordings/ again; K=NAME chooses some
	pytest tests/checks/test_faulty_runs.py tests/checks/test_healthy_runs.py --record -k "(named or alarm) and live$(if $(K), and ($(K)))"

docs: .venv/.dev  ## Build the manual into site/
	.venv/bin/mkdocs build --strict

# A lane succeeds whatever its tests do, so that the lane that waits for it still runs. No shell stands between the
# makes and pytest (hence `exec`), as it would not pass TERM on.
lane-%:
	-@$(MAKE) $(PASSED)/$*
$(PASSED)/%: %
	@touch $@

# Only one lane at a time uses the cluster, and only one starts torch.
lane-test-cluster-torch: lane-test-cluster lane-test-torch

test-cluster:
	exec pytest -m "cluster and not torch and ($(SELECTED))"
test-torch:
	exec pytest -m "torch and not cluster and ($(SELECTED))"
test-cluster-torch:
	exec pytest -m "cluster and torch and ($(SELECTED))"
test-plain:
	exec pytest -m "not (cluster or torch) and ($(SELECTED))"
test-quick:
	exec pytest -q -m "$(QUICK)" --numprocesses=auto --maxprocesses=4 --dist=worksteal
test-lowest:
	exec tests/lowest-versions $(LOWEST) -q -m "$(QUICK)"

lint: .venv/.dev
	@$(MAKE) --keep-going --no-print-directory $(LINTERS)
lint-ruff:
	ruff check
lint-format:
	ruff format --check
lint-types:
	mypy
lint-imports:
	lint-imports
lint-shell:
	shellcheck $$(find hpckit templates -name '*.sh') tests/slurm-cluster tests/lowest-versions tests/support/cluster/unpack-slurm

# The tests would install these themselves; here it happens while pip works. They also report any failure.
system-packages:
	@if [ "$$(id -u)" = 0 ] && command -v apt-get >/dev/null; then SLURM_CLUSTER_VERSION=24.11 tests/slurm-cluster install || true; fi

.venv/pyvenv.cfg:
	$(PYTHON) -m venv .venv
	.venv/bin/python -m pip install --quiet --upgrade pip

.venv/.everything: pyproject.toml | .venv/pyvenv.cfg
	.venv/bin/python -m pip install --quiet --editable ".[dev,torch,frameworks]"
	touch .venv/.dev .venv/.torch $@

.venv/.%: pyproject.toml | .venv/pyvenv.cfg
	.venv/bin/python -m pip install --quiet --editable ".[$*]"
	touch $@
