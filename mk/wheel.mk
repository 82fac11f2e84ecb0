# make wheel               builds the sdist, and a wheel that needs nothing but glibc 2.28, into
#                          $(BUILD)/dist. It needs micromamba, and for GPUs the CUDA Toolkit
# make test-wheel          checks that wheel, and trains with it in a minimal Debian root. It needs root
# make test-python-source  installs the sdist, and the last commit from a git URL

WHEEL_TOOLCHAIN := $(PYTHON_ENVS)/wheel-toolchain
PYTHON_NEEDS_wheel := 'setuptools>=70.1' build

.PHONY: wheel test-wheel test-python-source
wheel: $(WHEEL_TOOLCHAIN)/environment.yml | python-env-wheel
	@sh tools/packages.sh install bundle
	$(Q)rm -rf $(BUILD)/dist
	$(Q)MAKEFLAGS= COLLD_BUILD=$(BUILD)/wheel COLLD_SELF_CONTAINED=1 CFLAGS=-O2 \
	    CPPFLAGS="-idirafter packaging/wheel/include -include old_glibc.h" LDLIBS=-ldl \
	    micromamba run -p $(WHEEL_TOOLCHAIN) $(PYTHON_ENVS)/wheel/bin/python -m build \
	    --no-isolation --sdist --wheel --outdir $(BUILD)/dist client/python
	@ls $(BUILD)/dist/*

# The override keeps out packages that need a newer C library than the sysroot's.
$(WHEEL_TOOLCHAIN)/environment.yml: packaging/wheel/environment.yml
	$(Q)cmp -s $< $@ || { rm -rf $(@D) $(BUILD)/wheel && \
	    CONDA_OVERRIDE_GLIBC=2.28 micromamba create -y -p $(@D) -f $<; }
	$(Q)cp $< $@

test-wheel: wheel
	@sh tools/packages.sh install roots test
	sh tests/packaging/wheel-contents.sh $(BUILD)/dist/*.whl $(WHEEL_TOOLCHAIN)/*-conda-*/sysroot
	sh tests/packaging/wheel.sh $(BUILD)/dist/*.whl $(abspath $(ROOTS))/wheel $(TORCH)

test-python-source: wheel
	sh tests/packaging/python-source.sh $(BUILD)/dist/*.tar.gz \
	    "git+file://$(CURDIR)@$$(git rev-parse HEAD)#subdirectory=client/python"
