# `make lint` and `make format` take every file of the project, or only those in FILES.
FILES ?= $(wildcard $(shell git ls-files --cached --others --exclude-standard))
LINT_UNITS = $(filter %.c %.cc,$(FILES))
LINT_C = $(filter %.c %.cc %.h,$(FILES))
LINT_LUA = $(filter %.lua %.rockspec,$(FILES))
LINT_TYPED = $(filter bindings/% types/% scripts/%,$(LINT_LUA))
LINT_PAGE = $(filter bindings/evhost/dashboard/page/%.js %.css,$(FILES))
LINT_SHELL = $(filter-out %.lua %.supp,$(filter tools/% .ci/% %.bash,$(FILES)))
LINT_FLAGS = $(if $(filter %.cc,$<),-std=c++17,-std=c11) $(COMMON) \
  $(patsubst -I%,-isystem %,$(foreach name,$(MODULES),$($(name)_CFLAGS)))

lint format: export PATH := $(TOOLS)/lint/bin:$(PATH)

# Installs StyLua, Biome and lua-language-server. `tools/install-packages lint` installs the other linters.
lint-tools:
	micromamba create --quiet --yes --prefix "$(TOOLS)/lint" --channel conda-forge \
	  'lua-language-server=3.17'
	npm install --silent --global --prefix "$(TOOLS)/lint" @johnnymorganz/stylua-bin@2.5.2 \
	  @biomejs/biome@2.6.12

format:
	$(if $(LINT_C),@clang-format -i $(LINT_C))
	$(if $(LINT_LUA),@stylua $(LINT_LUA))
	$(if $(LINT_PAGE),@biome check --write --linter-enabled=false $(LINT_PAGE))

lint:
	@for tool in stylua lua-language-server $(if $(LINT_PAGE),biome); do command -v $$tool >/dev/null || \
	  { echo 'Run `make lint-tools` first.' >&2; exit 1; }; done
	+@$(SUBMAKE) --silent --keep-going --output-sync lint-types lint-format lint-lua lint-shell lint-page \
	  $(LINT_UNITS:%=lint-unit/%)

lint-format:
	$(if $(LINT_C),clang-format --dry-run --Werror $(LINT_C))
	$(if $(LINT_LUA),stylua --check $(LINT_LUA))

lint-lua:
	$(if $(LINT_LUA),luacheck --quiet --formatter plain --codes $(LINT_LUA))

lint-types:
	$(if $(LINT_TYPED),lua5.4 tools/check-types.lua $(LINT_TYPED))

lint-shell:
	$(if $(LINT_SHELL),shellcheck $(LINT_SHELL))

lint-page:
	$(if $(LINT_PAGE),biome check --error-on-warnings $(LINT_PAGE))

# Some warnings come only from the optimizer, so this is a real compilation.
lint-unit/%: %
	$(CC) $(LINT_FLAGS) -O2 -Werror -c $< -o /dev/null
	clang-tidy --quiet $< -- $(LINT_FLAGS) -fno-caret-diagnostics

# Compiles each C file of the product against musl's headers. Those of the other libraries come
# from the system's folders, which are searched last.
MUSL_FLAGS = $(COMMON) $(foreach name,$(MODULES),$($(name)_CFLAGS)) -I/usr/include \
  -I/usr/include/$(shell $(CC) -print-multiarch) -Wno-unused-parameter
musl:
	@musl-gcc -std=c11 -fsyntax-only -Werror $(patsubst -I/%,-idirafter /%,$(MUSL_FLAGS)) \
	  $(shell find bindings host -name '*.c')

.PHONY: musl lint-tools format lint lint-format lint-lua lint-types lint-shell lint-page
