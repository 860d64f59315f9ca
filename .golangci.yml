version: "2"
run:
  build-tags: [hosts, bench, chaos, conformance]
linters:
  enable:
    - bodyclose
    - errorlint
    - gocritic
    - misspell
    - modernize
    - nolintlint
    - unconvert
    - unparam
  settings:
    errcheck:
      exclude-functions: [fleetmcp/tools/tool/tooltest.Fail, fleetmcp/e2e/testhost/testfleet.Fail, fleetmcp/e2e/harness.Fails, fleetmcp/e2e/harness.Try]
  exclusions:
    presets: [std-error-handling]
issues:
  max-issues-per-linter: 0
  max-same-issues: 0
