version: "2"
linters:
  default: standard
  enable:
    - errorlint
    - exhaustive
    - gocritic
    - misspell
    - nolintlint
    - revive
    - testifylint
    - unconvert
  settings:
    errcheck:
      exclude-functions:
        - (*github.com/guard/guard.Client).Close # always nil
    exhaustive:
      default-signifies-exhaustive: true
    staticcheck:
      checks: [all, -ST1005] # error texts may start with Redis or an exported name
    revive:
      rules:
        - name: context-as-argument
          arguments: [{allowTypesBefore: "*testing.T"}]
        - name: error-return
        - name: exported
        - name: indent-error-flow
        - name: package-comments
        - name: receiver-naming
        - name: unused-parameter
        - name: var-naming
formatters:
  enable: [gofmt]
issues:
  max-issues-per-linter: 0
  max-same-issues: 0
