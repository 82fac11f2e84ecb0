# make test-install   installs this build in a temporary folder, and checks what is there
# make test-release   the same from a fresh clone and from its package, which takes a full build
# make test-demos     `make demo` in minimal Debian 12 and 13 roots, and from environment.yml. It needs
#                     root and micromamba. test-demo-bookworm, -trixie and -conda run one each
# make test-systemd   boots systemd in a container, installs the package, and runs the commands of the
#                     operator's guide and the runbook. It needs root

.PHONY: test-install test-release

# A sanitized library cannot be linked into an ordinary program.
TEST_TARGETS += $(if $(SANITIZE),,test-install)

test-install: all
	+sh tests/packaging/install.sh '$(MAKE)' $(BUILD)
	+sh tests/packaging/rebuild.sh '$(MAKE)'

test-release:
	@sh tools/packages.sh install build test deb
	+sh tests/packaging/release.sh '$(SUBMAKE)'

ROOTS ?= $(BUILD)/roots
DEMOS := $(addprefix test-demo-,bookworm trixie conda)

.PHONY: test-demos $(DEMOS)
test-demos: $(DEMOS)
$(DEMOS): test-demo-%:
	@sh tools/packages.sh install roots
	sh tests/packaging/demo.sh $* $(ROOTS)

.PHONY: test-systemd
test-systemd:
	+sh tests/packaging/systemd/boot.sh '$(SUBMAKE)' $(BUILD) $(ROOTS)
