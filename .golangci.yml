version: "2"
run:
  build-tags: [clients, browser]
linters:
  default: standard
  enable:
    - bodyclose
    - copyloopvar
    - durationcheck
    - errorlint
    - gocritic
    - intrange
    - misspell
    - nolintlint
    - revive
    - unconvert
    - usestdlibvars
  settings:
    errcheck:
      exclude-functions:
        - fmt.Fprint
        - fmt.Fprintf
        - fmt.Fprintln
    gocritic:
      # Together these keep all but declarations out of the header of an if or a switch.
      enabled-checks: [initClause, ruleguard]
      settings:
        ruleguard:
          failOn: all
          rules: "${base-path}/cmd/internal/lint/rules.go"
    revive:
      rules:
        - name: exported
        - name: package-comments
        - name: context-as-argument
          arguments: [{allowTypesBefore: "*testing.T"}]
        - name: error-naming
        - name: indent-error-flow
        - name: unused-parameter
        - name: var-naming
  exclusions:
    rules:
      # A test's clean-up may close what is already closed.
      - path: _test\.go
        linters: [errcheck]
        text: '\.Close` is not checked'
formatters:
  enable: [gofmt]
issues:
  max-issues-per-linter: 0
  max-same-issues: 0
