VERSION ?= $(shell git describe --tags --always --dirty 2>/dev/null || echo devel)
PLATFORMS ?= linux/amd64 linux/arm64 darwin/amd64 darwin/arm64 windows/amd64 windows/arm64
DIST ?= dist

# The build, the tests and any build that a test starts get the same flags, and so share what they
# compile. Nothing here links debug information, and the compiler is quicker with more memory.
GO = GOFLAGS="$$(go env GOFLAGS) -trimpath -gcflags=all=-dwarf=false" go
QUICKLY = -toolexec 'env GOGC=400 GOMEMLIMIT=1GiB'
BUILD = CGO_ENABLED=0 $(GO) build $(QUICKLY) -ldflags '-s -w -X main.stampedVersion=$(VERSION)'
# .ci/run does the vetting.
TEST = $(GO) test $(QUICKLY) -ldflags -w -vet=off
LINT_VERSION = v2.15.0
LINT = bin/lint-$(LINT_VERSION)/golangci-lint
# The race detector needs a C compiler; the tests do not. It leaves out bcrypt's
# cipher, which would otherwise take most of the time of each test server's start.
HAS_CC = $(shell [ "$$(go env CGO_ENABLED)" = 1 ] && command -v "$$(go env CC)")
RACE = $(if $(HAS_CC),-race -gcflags=golang.org/x/crypto/blowfish=-race=false)

.PHONY: run run-cluster build test test-full lint bench test-clients test-page soak dist

run: build
	bin/runnel serve --stream-addr 127.0.0.1:5552

# Three nodes on loopback. Ctrl-C reaches them all, and the shell waits for each to stop: a second signal would cut that short.
run-cluster: build
	mkdir -p runnel-cluster
	[ -s runnel-cluster/secret ] || (umask 077 && od -An -N32 -tx1 /dev/urandom | tr -d ' \n' >runnel-cluster/secret)
	trap wait INT; trap 'kill $$nodes 2>/dev/null; wait' TERM; \
	number=2; for name in a b c; do \
		bin/runnel serve --node $$name --data-dir runnel-cluster/$$name --cluster-secret-file runnel-cluster/secret \
			--cluster a=127.0.0.1:7672,b=127.0.0.1:7673,c=127.0.0.1:7674 \
			--amqp-addr 127.0.0.1:567$$number --stream-addr 127.0.0.1:555$$number --http-addr 127.0.0.1:1567$$number & \
		nodes="$$nodes $$!"; number=$$((number + 1)); \
	done; wait

build:
	$(BUILD) -o bin/runnel ./cmd/runnel

# Tests also wait for disks and timers, so four packages at a time are needed to keep two cores busy.
test:
	CGO_ENABLED=0 $(TEST) -p 4 -short ./...

test-full:
	$(TEST) -timeout 30m $(RACE) ./...
	CGO_ENABLED=0 $(TEST) -run 'NoVolume|EndTheAlarm' ./stream -volume-mib 256

lint: $(LINT)
	$(LINT) run ./...

$(LINT):
	GOBIN="$(CURDIR)/$(@D)" go install github.com/golangci/golangci-lint/v2/cmd/golangci-lint@$(LINT_VERSION)

bench:
	go test -run '^$$' -bench . -benchtime 1x -timeout 2h ./...

# Needs the clients that .ci/install-clients installs.
test-clients:
	go test -tags clients -count=1 -run TestClients ./cmd/runnel

# Needs Chromium.
test-page:
	go test -tags browser -count=1 -run TestPage ./amqp/internal/manage

soak:
	go test -count=1 -timeout 0 -run TestPowerLoss ./amqp -seeds 10000
	go test -count=1 -timeout 0 -run TestClusterSimulation ./amqp -cluster-seeds 2000
	go test -count=1 -timeout 0 -run TestSimulationCatchesPlantedFaults ./amqp -plant-faults
	go test -count=1 -timeout 0 -run TestGroupsAgreeWithAModel ./stream -seeds 20

# An archive has the files that its manual links to, and the licences of the modules that its program links.
LINKED = $(sort $(shell grep -ohE '\].(\.\./)?(amqp|cmd|filter|retention|stream|testdata)/[[:alnum:]_./-]+' README.md docs/*.md | sed -E 's,^..(\.\./)?,,'))
LINKED_MODULES = CGO_ENABLED=0 go list -deps -f '{{with .Module}}{{if not .Main}}{{.Path}} {{.Dir}}{{end}}{{end}}' ./cmd/runnel

# Windows reads .tar.gz too, so one format serves all, and no zip tool is needed.
dist:
	mkdir -p "$(DIST)"
	rm -f "$(DIST)"/runnel-*.tar.gz
	set -e; for platform in $(PLATFORMS); do \
		export GOOS=$${platform%/*} GOARCH=$${platform#*/}; \
		name=runnel-$(VERSION)-$$GOOS-$$GOARCH; \
		$(BUILD) -o "$(DIST)/$$name/" ./cmd/runnel; \
		tar -cf - $(wildcard README.md LICENSE) docs $(LINKED) | tar -C "$(DIST)/$$name" -xf -; \
		{ echo "go $$(go env GOROOT)"; $(LINKED_MODULES); } | sort -u | while read -r module folder; do \
			mkdir -p "$(DIST)/$$name/licenses/$$module"; \
			find "$$folder/" -maxdepth 1 -type f \( -iname 'licen[cs]e*' -o -iname 'copying*' -o -iname 'notice*' -o -name PATENTS \) \
				-exec install -m 644 {} "$(DIST)/$$name/licenses/$$module" \; ; \
		done; \
		tar -C "$(DIST)" -czf "$(DIST)/$$name.tar.gz" $$name; \
		rm -r "$(DIST)/$$name"; \
	done
	cd "$(DIST)" && $$(command -v sha256sum || echo shasum -a 256) runnel-*.tar.gz >SHA256SUMS
