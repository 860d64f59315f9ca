VERSION ?= $(shell git describe --tags --always --dirty 2>/dev/null || echo unknown)
LDFLAGS := -s -w -X fleetmcp/fleet/release.version=$(VERSION)
export CGO_ENABLED := 0

.PHONY: build test test-race demo install packages references manuals test-hosts conformance chaos fuzz bench lint clean

build:
	go build -ldflags '$(LDFLAGS)' -o bin/ ./cmd/...

test:
	go test -parallel 8 ./...

# The daemons' tests under the race detector, which needs a C compiler. A test also fails if a daemon logs a race.
test-race: export CGO_ENABLED := 1
test-race:
	go build -race -o bin/race/ ./cmd/...
	go test -race ./node/... ./gateway/... ./fleet/... ./sshauth/...
	FLEET_TEST_BIN='$(CURDIR)/bin/race' GORACE=atexit_sleep_ms=0 CGO_ENABLED=0 go test -count 1 ./e2e

demo: build
	bin/fleetctl demo

PREFIX ?= /usr/local

# Compiles only what is stale, so after "make", "sudo make install" needs no Go.
install: bin/fleetctl
	manuals=$$(mktemp -d) && trap 'rm -rf "$$manuals"' EXIT && cmd/internal/manual/install-files.sh bin "$$manuals" && \
	cmd/internal/packaging/install.sh bin "$$manuals" '$(DESTDIR)' '$(PREFIX)' $$(cd bin && echo fleet*)

bin/fleetctl: go.mod $(shell find . -name '*.go' ! -name '*_test.go' ! -path './e2e/*')
	$(MAKE) build

# For one machine's .deb alone: make packages PLATFORMS=linux/amd64 FORMATS=deb
DIST ?= dist
PLATFORMS ?= linux/amd64 linux/arm64 darwin/amd64 darwin/arm64 windows/amd64 windows/arm64
FORMATS ?= deb rpm archive
# With false, the programs hold this folder's path, and share Go's cache with "make build".
TRIMPATH ?= true
NFPM ?= go run github.com/goreleaser/nfpm/v2/cmd/nfpm@v2.48.0
packages:
	VERSION='$(VERSION)' LDFLAGS='$(LDFLAGS)' DIST='$(DIST)' PLATFORMS='$(PLATFORMS)' FORMATS='$(FORMATS)' \
	TRIMPATH='$(TRIMPATH)' NFPM='$(NFPM)' cmd/internal/packaging/packages.sh

# Rewrites docs/tools.md and docs/cli.md.
references:
	go test ./e2e -count 1 -run TestReferences -update

# Man pages and shell completions, into bin/man and bin/completions.
manuals: build
	cmd/internal/manual/install-files.sh bin

# Boots real systemd hosts in namespaces, so it needs root, and the programs that .ci/run installs.
test-hosts:
	go test -tags hosts -count 1 -parallel 8 ./e2e/hosts ./e2e/testhost/... ./inventory/importer ./tools/packages

conformance:
	go test -tags conformance -count 1 ./e2e/conformance

# Breaks a fleet under load, as root. DURATION=10m goes on with one fault at a time, and then also judges latency and memory.
SEED ?= 1
DURATION ?= 0s
chaos:
	go test -tags chaos -count 1 -timeout 0 -parallel 2 -v ./e2e/chaos -seed $(SEED) -duration $(DURATION)

# Runs each fuzz target whose name matches FUZZ. An input that fails is saved under testdata/fuzz, where it is a test.
FUZZ ?= .
FUZZTIME ?= 20s
fuzz:
	@git grep -oE '^func Fuzz\w+' -- '*_test.go' | sed -E 's|/[^/]*:func||' | grep -E ' .*$(FUZZ)' | while read -r dir target; do \
		echo "$$dir $$target"; \
		go test ./$$dir -run '^$$' -fuzz "^$$target\$$" -fuzztime $(FUZZTIME) -fuzzminimizetime 5s -parallel 1 || exit; \
	done

# BENCH=ReadFile runs only the benchmarks that match. It needs root, for sshd and the test hosts.
BENCH ?= .
bench:
	go test -C e2e/bench -tags bench -run '^$$' -bench '$(BENCH)' -benchtime 1x -timeout 0

lint:
	golangci-lint run ./...

clean:
	rm -rf bin dist
