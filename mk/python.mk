# make test-python  the Python package's NumPy tests, which `make test` includes
# make test-torch   the PyTorch backend's tests, and PyTorch's own. The first run downloads 3 GB
#                   TORCH=2.8 takes that release from PyPI, and TORCH=conda-2.8 from conda-forge
# make test-torch-all  the same with each release in turn, in environments that it deletes again
# make bench-torch  the backend beside Gloo
#
# PYTEST_FLAGS='-k name' narrows the tests. Virtual environments are kept in PYTHON_ENVS.

PYTHON_ENVS ?= $(or $(XDG_CACHE_HOME),$(HOME)/.cache)/colld
PYTHON_NEEDS_numpy := 'numpy>=2,<3' 'pytest>=8' 'setuptools>=70.1' 'ml_dtypes>=0.5'
PYTHON_NEEDS_lint := 'numpy==2.4.*' 'ruff==0.17.*' 'mypy==2.5.*'
TORCH_RELEASES := 2.8 2.9 2.10 2.11 2.12 2.13 2.14 2.15 2.16
TORCH_CONDA_RELEASES := conda-2.8 conda-2.14
TORCH ?= $(lastword $(TORCH_RELEASES))
TORCH_ENV := $(PYTHON_ENVS)/torch-$(TORCH)
TORCH_TEST_NEEDS := 'numpy>=2,<3' 'pytest>=8' expecttest
PYTHON_SITE := $(abspath $(BUILD))/python/site
PYTHON_SOURCES := $(wildcard client/python/*.py client/python/*.toml) client/include/colld.h \
                  $(shell find client/python/src/colld -not -path '*__pycache__*')
# Without bytecode, each import of PyTorch takes several times as long.
WITH_PACKAGE := PATH="$(abspath $(BUILD))/bin:$$PATH" PYTHONPATH=$(PYTHON_SITE) \
                PYTHONDONTWRITEBYTECODE= PYTHONPYCACHEPREFIX=$(PYTHON_ENVS)/bytecode
python_in = $(WITH_PACKAGE) $(PYTHON_ENVS)/$(1)/bin/python
torch_python = $(WITH_PACKAGE) $(TORCH_ENV)/bin/python
PYTEST := -m pytest -q -rs -p no:cacheprovider

TEST_TARGETS += $(if $(SANITIZE),,test-python)
LINT_TARGETS += lint-python

.PHONY: python-files test-python test-torch test-torch-all python-env-torch bench-torch lint-python format-python

python-env-%:
	@sh tools/packages.sh install python
	@sh tools/python-env.sh $(PYTHON_ENVS)/$* $(PYTHON_NEEDS_$*)

python-env-torch:
	@sh tools/packages.sh install python torch
ifeq ($(filter conda-%,$(TORCH)),)
	@sh tools/python-env.sh $(TORCH_ENV) 'torch==$(TORCH).*' $(TORCH_TEST_NEEDS)
else
	@test -x $(TORCH_ENV)/bin/python || micromamba create -y -p $(TORCH_ENV) -c conda-forge \
	    'pytorch=$(TORCH:conda-%=%).*=cpu*' 'python>=3.11' pip
	@$(TORCH_ENV)/bin/python -m pip install --quiet --root-user-action=ignore $(TORCH_TEST_NEEDS)
endif

# What client/python/setup.py puts into the package, which is the folder INTO.
PYTHON_FILES := $(BUILD)/bin/colld $(BUILD)/bin/collctl $(LIBCOLLD).1 $(NCCL_FRONT)
python-files: $(PYTHON_FILES)
	$(Q)for file in $(^:$(BUILD)/%=%); do \
	    install -D $(BUILD)/$$file "$$INTO/$$file" && strip --strip-debug "$$INTO/$$file" || exit; done

# The tests use the package as a user gets it: installed from the wheel.
$(BUILD)/python/installed: $(PYTHON_SOURCES) $(PYTHON_FILES) | python-env-numpy
	@echo "  PIP client/python"
	$(Q)rm -rf $(@D)
	$(Q)MAKEFLAGS= COLLD_BUILD=$(BUILD) $(PYTHON_ENVS)/numpy/bin/python -m pip wheel --quiet \
	    --no-deps --no-build-isolation --wheel-dir $(@D) ./client/python
	$(Q)$(PYTHON_ENVS)/numpy/bin/python -m pip install --quiet --no-deps --no-index \
	    --root-user-action=ignore --target $(PYTHON_SITE) $(@D)/*.whl
	$(Q)touch $@

ifdef SANITIZE
test-python test-torch:
	@echo "SKIPPED $@: the interpreter cannot load a libcolld that is built with a sanitizer"
else
test-python: all $(BUILD)/python/installed | python-env-numpy
	$(call python_in,numpy) $(PYTEST) tests/python --ignore tests/python/pytorch \
	    --ignore tests/python/frameworks $(PYTEST_FLAGS)

test-torch:
	@sh tools/packages.sh install build
	+@$(SUBMAKE) all $(BUILD)/python/installed python-env-torch
	$(torch_python) $(PYTEST) tests/python/pytorch $(PYTEST_FLAGS)
endif

test-torch-all:
	@failed=; for release in $(TORCH_RELEASES) $(TORCH_CONDA_RELEASES); do \
	    echo "=== PyTorch $$release"; \
	    $(MAKE) --no-print-directory test-torch TORCH=$$release TORCH_ENV=$(abspath $(BUILD))/torch || \
	        failed="$$failed $$release"; \
	    rm -rf $(BUILD)/torch; \
	done; \
	test -z "$$failed" || { echo "=== failed with$$failed" >&2; exit 1; }

bench-torch: all $(BUILD)/python/installed | python-env-torch
	$(torch_python) tools/bench/with_torch.py --build $(BUILD) $(BENCH_FLAGS)

RUFF := $(PYTHON_ENVS)/lint/bin/ruff

lint-python: | python-env-lint
	$(Q)$(RUFF) check --quiet --no-cache .
	$(Q)$(RUFF) format --quiet --no-cache --diff $$(find client tests tools -name '*.py')
	$(Q)$(PYTHON_ENVS)/lint/bin/mypy --config-file client/python/pyproject.toml \
	    --cache-dir $(BUILD)/mypy client/python/src/colld

format-python: | python-env-lint
	$(RUFF) check --quiet --no-cache --select I --fix .
	$(RUFF) format --no-cache $$(find client tests tools -name '*.py')
