# The host looks for its modules in ../share/lua/5.4 and ../lib/lua/5.4, so an installed tree can
# be moved. LuaRocks stages the parts in folders of its own and then deploys them in that shape.
PREFIX ?= /usr/local
INSTALL_BIN = $(DESTDIR)$(PREFIX)/bin
INSTALL_CMOD = $(DESTDIR)$(PREFIX)/lib/lua/5.4
INSTALL_LMOD = $(DESTDIR)$(PREFIX)/share/lua/5.4
INSTALL_TYPES = $(DESTDIR)$(PREFIX)/share/evhost/types
INSTALL_MAN = $(DESTDIR)$(PREFIX)/share/man/man1
INSTALL_BASH = $(DESTDIR)$(PREFIX)/share/bash-completion/completions
INSTALL_ZSH = $(DESTDIR)$(PREFIX)/share/zsh/site-functions

# $(call install_tree,FROM,TO) installs the Lua files under FROM, and those of the dashboard's page.
install_tree = (cd $(1) && find . -name '*.lua' -o -path './dashboard/page/*') | \
  while read -r file; do install -D -m 644 "$(1)/$$file" "$(2)/$$file" || exit; done

install: all
	install -D -m 755 $(BUILD)/bin/evhost "$(INSTALL_BIN)/evhost"
	install -D -m 755 $(CDIR)/evhost.so "$(INSTALL_CMOD)/evhost.so"
	$(if $(BUILT_MODULES),install -D -m 755 -t "$(INSTALL_CMOD)/evhost" $(BUILT_MODULES:%=$(CDIR)/evhost/%.so))
	@$(call install_tree,bindings/evhost,$(INSTALL_LMOD)/evhost)
	@$(call install_tree,types,$(INSTALL_TYPES))
	$(if $(wildcard docs/evhost.1),install -D -m 644 docs/evhost.1 "$(INSTALL_MAN)/evhost.1")
	install -D -m 644 completions/evhost.bash "$(INSTALL_BASH)/evhost"
	install -D -m 644 completions/evhost.zsh "$(INSTALL_ZSH)/_evhost"

uninstall:
	rm -f "$(INSTALL_BASH)/evhost" "$(INSTALL_ZSH)/_evhost"
	rm -f "$(INSTALL_BIN)/evhost" "$(INSTALL_CMOD)/evhost.so" "$(INSTALL_MAN)/evhost.1"
	rm -rf "$(INSTALL_CMOD)/evhost" "$(INSTALL_LMOD)/evhost" "$(INSTALL_TYPES)"

# Packs the sources as $(BUILD)/evhost-VERSION.tar.gz, and that as a .src.rock beside it.
rock:
	@mkdir -p $(BUILD)
	git ls-files -z | tar --null -T - --transform 's,^,evhost-$(VERSION)/,S' \
	  -czf $(BUILD)/evhost-$(VERSION).tar.gz
	sed 's|url = "|&file://$(abspath $(BUILD))/|' $(ROCKSPEC) >$(BUILD)/$(ROCKSPEC)
	cd $(BUILD) && luarocks --lua-version=5.4 pack $(ROCKSPEC)

# Installs in every supported way, and uses each result with its sources gone.
test-install:
	@tools/check-installs

.PHONY: install uninstall rock test-install
