# make install, make uninstall   under PREFIX, and DESTDIR if it is set
# make deb                       builds a Debian package in BUILD

PREFIX ?= /usr/local
# The linker and systemd search these prefixes. Any other is self-contained.
SYSTEM_PREFIX = $(filter /usr /usr/local,$(PREFIX:%/=%))
BINDIR ?= $(PREFIX)/bin
LIBDIR ?= $(PREFIX)/lib
INCLUDEDIR ?= $(PREFIX)/include
DATADIR ?= $(PREFIX)/share
DOCDIR ?= $(DATADIR)/doc/colld
SYSCONFDIR ?= $(if $(SYSTEM_PREFIX),,$(PREFIX))/etc
UNITDIR ?= $(PREFIX)/lib/systemd/system
SYSUSERSDIR ?= $(PREFIX)/lib/sysusers.d

VERSION := $(shell sed -n 's/^.define COLLD_VERSION_STRING "\(.*\)"/\1/p' proto/version.h)
PC_RPATH := -Wl,-rpath,$${libdir}
PUBLIC_PROTOS = $(shell grep -lx 'package colld.v1;' proto/*.proto)
# Not $(NCCL_FRONT), since sudo's PATH may hide the CUDA Toolkit that it was built with.
INSTALLED_FRONT = $(BUILD)/lib/colld/libnccl.so.2
INSTALLED_CONFIG = $(DESTDIR)$(SYSCONFDIR)/colld/colld.conf
INSTALLED_DEFAULTS = $(DESTDIR)$(DATADIR)/colld/colld.conf

# Calls $(1) for each installed file, with its path, its mode and a command that prints it. Nothing
# is generated in BUILD, so `sudo make install` leaves no file of root's there.
define each_installed
$(call $(1),$(BINDIR)/colld,755,cat $(BUILD)/bin/colld)
$(call $(1),$(BINDIR)/collctl,755,cat $(BUILD)/bin/collctl)
$(call $(1),$(LIBDIR)/libcolld.so.1,644,cat $(LIBCOLLD).1)
$(if $(wildcard $(INSTALLED_FRONT))$(filter remove_file,$(1)),$(call $(1),$(LIBDIR)/colld/libnccl.so.2,644,cat $(INSTALLED_FRONT)))
$(call $(1),$(LIBDIR)/pkgconfig/colld.pc,644,$(FILL_IN) packaging/colld.pc.in)
$(call $(1),$(INCLUDEDIR)/colld.h,644,cat client/include/colld.h)
$(call $(1),$(UNITDIR)/colld.service,644,$(FILL_IN) systemd/colld.service.in)
$(call $(1),$(UNITDIR)/colld-mps.service,644,cat systemd/colld-mps.service)
$(call $(1),$(UNITDIR)/colld.socket,644,cat systemd/colld.socket)
$(call $(1),$(SYSUSERSDIR)/colld.conf,644,cat systemd/colld.sysusers)
$(call $(1),$(DATADIR)/colld/colld.conf,644,$(BUILD)/bin/colld --defaults)
$(call $(1),$(DATADIR)/colld/cluster.conf,644,cat configs/cluster.conf)
$(call $(1),$(DATADIR)/colld/alerts.yml,644,cat configs/alerts.yml)
$(call $(1),$(DATADIR)/man/man8/colld.8,644,$(FILL_IN) packaging/man/colld.8.in)
$(call $(1),$(DATADIR)/man/man5/colld.conf.5,644,$(BUILD)/bin/colld --defaults=roff | $(FILL_BODY) packaging/man/colld.conf.5.in)
$(call $(1),$(DATADIR)/man/man1/collctl.1,644,sh packaging/man/commands.sh $(BUILD)/bin/collctl | $(FILL_BODY) packaging/man/collctl.1.in)
$(foreach name,colld collctl,$(call $(1),$(DATADIR)/bash-completion/completions/$(name),644,cat packaging/completion.bash))
$(foreach file,$(PUBLIC_PROTOS),$(call $(1),$(DATADIR)/colld/$(file),644,cat $(file)))
$(foreach file,$(wildcard docs/*),$(call $(1),$(DOCDIR)/$(notdir $(file)),644,cat $(file)))
endef

FILL_IN = sed $(foreach name,PREFIX BINDIR LIBDIR INCLUDEDIR DOCDIR SYSCONFDIR VERSION,-e 's|@$(name)@|$($(name))|g') \
          -e 's|@RPATH@ |$(if $(SYSTEM_PREFIX),,$(PC_RPATH) )|'
FILL_BODY = $(FILL_IN) -e '/^@BODY@$$/{r /dev/stdin' -e 'd;}'
REFRESH_LINKER = $(if $(DESTDIR),,$(if $(SYSTEM_PREFIX),[ "$$(id -u)" != 0 ] || ldconfig))

# The rename lets a running daemon and its clients keep the old files.
define put_file
$(Q)umask 022 && to='$(DESTDIR)$(1)' && mkdir -p "$${to%/*}" && \
    { $(3) >"$$to.new" || { rm -f "$$to.new"; false; }; } && chmod $(2) "$$to.new" && mv -f "$$to.new" "$$to"

endef

define remove_file
$(Q)rm -f '$(DESTDIR)$(1)'

endef

.PHONY: install uninstall deb

install: $(BUILD)/bin/colld $(BUILD)/bin/collctl $(LIBCOLLD)
	$(Q)if [ ! -e '$(INSTALLED_CONFIG)' ] || cmp -s '$(INSTALLED_CONFIG)' '$(INSTALLED_DEFAULTS)'; then \
	    $(BUILD)/bin/colld --defaults | install -D -m 644 /dev/stdin '$(INSTALLED_CONFIG)'; fi
	$(Q)install -d -m 755 '$(DESTDIR)$(SYSCONFDIR)/colld/conf.d'
	$(call each_installed,put_file)
	$(Q)ln -sf libcolld.so.1 '$(DESTDIR)$(LIBDIR)/libcolld.so'
	$(Q)$(REFRESH_LINKER)
	@echo "Installed in $(DESTDIR)$(PREFIX). $(DOCDIR)/operating.md says how to start the service."

# A configuration file that has been edited stays.
uninstall:
	$(Q)! cmp -s '$(INSTALLED_CONFIG)' '$(INSTALLED_DEFAULTS)' || rm -f '$(INSTALLED_CONFIG)'
	$(call each_installed,remove_file)
	$(call remove_file,$(LIBDIR)/libcolld.so)
	$(Q)rmdir $(foreach folder,$(LIBDIR)/colld $(DATADIR)/colld/proto $(DATADIR)/colld $(DOCDIR) $(SYSCONFDIR)/colld/conf.d $(SYSCONFDIR)/colld,'$(DESTDIR)$(folder)') 2>/dev/null || true
	$(Q)$(REFRESH_LINKER)

deb:
	@sh tools/packages.sh install build deb
	+@$(SUBMAKE) all
	$(Q)rm -rf $(BUILD)/deb
	+@$(SUBMAKE) install DESTDIR=$(abspath $(BUILD))/deb/debian/colld PREFIX=/usr \
	    LIBDIR=/usr/lib/$$(dpkg-architecture -qDEB_HOST_MULTIARCH) >/dev/null
	$(Q)sh packaging/debian/build.sh $(BUILD)/deb $(VERSION) $(BUILD)/colld_$(VERSION)_$$(dpkg --print-architecture).deb
