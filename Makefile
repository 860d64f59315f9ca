VERSION ?= $(shell git describe --tags --always --dirty 2>/dev/null || echo unknown)
LDFLAGS := -s -w -X fleetmcp/fleet/release.version=$(VERSION)
export CGO_ENABLED := 0

.PHONY: build test demo references manuals test-hosts conformance bench lint clean

build:
	go build -ldflags '$(LDFLAGS)' -o bin/ ./cmd/...

test:
	go test ./...

demo: build
	bin/fleetctl demo

# Rewrites docs/tools.md and docs/cli.md.
references:
	go test ./e2e -count 1 -run TestReferences -update

# Man pages and shell completions, into bin/man and bin/completions.
manuals: build
	cmd/internal/manual/install-files.sh bin

# Boots real systemd hosts in namespaces, so it needs root.
test-hosts:
	go test -tags hosts -count 1 -parallel 8 ./e2e/hosts ./e2e/testhost/...

conformance:
	go test -tags conformance -count 1 ./e2e/conformance

# BENCH=ReadFile runs only the benchmarks that match. It needs root, for sshd and the test hosts.
BENCH ?= .
bench:
	go test -C e2e/bench -tags bench -run '^$$' -bench '$(BENCH)' -benchtime 1x -timeout 0

lint:
	golangci-lint run ./...

clean:
	rm -rf bin dist
