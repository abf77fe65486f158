version: "2"

linters:
  default: standard
  enable:
    - bodyclose
    - errorlint
    - gocritic
    - misspell
    - nilerr
    - nolintlint
    - revive
    - testifylint
    - unconvert
    - unparam
    - usetesting
  settings:
    testifylint:
      disable:
        - require-error # several assertions on one error tell more than the first alone
  exclusions:
    presets:
      - std-error-handling # Close and printing
    rules:
      # log.Fatal after a defer keeps an example short.
      - path: example.*_test\.go
        text: exitAfterDefer
      # The tests' shared helpers read best with no prefix, and most need no comment.
      - path: _test\.go
        source: '\. ".*/internal/apitest"'
        linters: [revive, staticcheck]
      - path: internal/apitest/
        text: "should have comment"

issues:
  max-issues-per-linter: 0
  max-same-issues: 0
