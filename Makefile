# A thin front for meson. WERROR=true makes warnings errors.
BUILD ?= build
PREFIX ?= /usr/local
WERROR ?=
# false leaves OProfile's names out of an install.
OPROFILE ?= true
# Cross-builds the package, such as for arm64.
DEB_ARCH ?=
# An x86 machine also builds for i386 and arm64, and tests those builds in guests.
OTHER_BUILDS = $(if $(filter x86_64,$(shell uname -m)),build32 build-arm64)

# Instrumented code compiles four times as fast without optimisation. Only long fuzzing is worth the wait.
FUZZ_OPTIMIZATION ?= 0

options = $(if $(WERROR),-Dwerror=$(WERROR))
sanitizers = -Db_sanitize=address,undefined -Db_lundef=false
cross_deb = --host-arch=$(DEB_ARCH) --build-profiles=cross,nocheck
# Tracing comparisons helps a long run to find magic numbers, but makes unoptimised code very slow.
coverage = -fsanitize=fuzzer-no-link $(if $(filter 0,$(FUZZ_OPTIMIZATION)),-fno-sanitize-coverage=trace-cmp)
# $(call build,FOLDER,MESON OPTIONS)
build = scripts/configure $(1) $(options) $(2) && ninja -C $(1)
# $(call cross,CPU,MESON OPTIONS). meson keeps a folder's first cross file, and a changed list of packages makes a new one.
cross = file=$$(scripts/sysroot $(1))/cross.ini && \
	{ grep -qsF "$$file" $(BUILD)/$(1)/build.ninja || rm -rf $(BUILD)/$(1); } && \
	$(call build,$(BUILD)/$(1),--cross-file "$$file" $(2))

.NOTPARALLEL:
.PHONY: all tests build32 build-arm64 fuzzers sanitized test-packages check test test-long lint demo bench install uninstall deb clean

all:
	@$(call build,$(BUILD))

tests:
	@$(call build,$(BUILD),-Dtests=true)

build32:
	@$(call cross,i386,-Dstatic=true -Ddebug=false)

build-arm64:
	@scripts/need-packages --install build cross
	@$(call cross,arm64,-Dtests=true)

# Every program and test, with clang's sanitizers. It also serves clang-tidy.
fuzzers:
	@export CC=clang CC_LD=lld && $(call build,$(BUILD)/fuzz,-Dtests=true -Dfuzzers=true $(sanitizers) \
		-Doptimization=$(FUZZ_OPTIMIZATION) -Dc_args='$(strip $(coverage))')

sanitized:
	@$(call build,$(BUILD)/sanitized,-Dtests=true $(sanitizers))

test-packages:
	@scripts/need-packages --install build cross lab test

check:
	@scripts/need-packages build test || echo "Tests that need them will fail or be skipped."
	@$(call build,$(BUILD),-Dtests=true)
	@tests/run --build $(BUILD) unit quick

test: test-packages tests $(OTHER_BUILDS) fuzzers
	@tests/run --build $(BUILD) unit system lab fuzz

test-long: FUZZ_OPTIMIZATION = 2
test-long: test-packages tests $(OTHER_BUILDS) fuzzers sanitized
	@scripts/need-packages --install deb root long
	@tests/run --build $(BUILD) --fuzz-seconds 600 long newest fuzz
	@tests/run --build $(BUILD)/sanitized unit system

lint: fuzzers
	@BUILD=$(BUILD) scripts/lint

demo:
	@scripts/need-packages --install build lab
	@$(call build,$(BUILD))
	@VIRTPROF_BUILD=$(abspath $(BUILD)) scripts/demo

bench:
	@scripts/need-packages --install build lab test bench
	@$(MAKE) tests $(filter build-arm64,$(OTHER_BUILDS))
	@VIRTPROF_BUILD=$(abspath $(BUILD)) bench/run

install:
	@$(call build,$(BUILD),-Dprefix="$(PREFIX)" -Doprofile=$(OPROFILE))
	@DESTDIR="$(if $(DESTDIR),$(if $(filter /%,$(firstword $(DESTDIR))),,$(CURDIR)/)$(DESTDIR))" meson install -C $(BUILD) --no-rebuild

# Removes what the last `make install` from this build folder put anywhere.
uninstall:
	@ninja -C $(BUILD) uninstall

deb:
	@$(if $(DEB_ARCH),,scripts/need-packages --install build deb)
	@$(if $(DEB_ARCH),DEB_BUILD_OPTIONS=nocheck) scripts/build-deb $(BUILD)/deb $(if $(DEB_ARCH),$(cross_deb))

clean:
	rm -rf $(BUILD)
