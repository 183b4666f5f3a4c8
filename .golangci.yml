version: "2"

run:
  timeout: 10m

linters:
  default: standard # errcheck, govet, ineffassign, staticcheck, unused
  enable:
    - bidichk
    - bodyclose
    - copyloopvar
    - depguard
    - durationcheck
    - errname
    - errorlint
    - gocheckcompilerdirectives
    - gocritic
    - makezero
    - misspell
    - nilnesserr
    - nolintlint
    - predeclared
    - reassign
    - revive
    - rowserrcheck
    - sloglint
    - testifylint
    - unconvert
    - usestdlibvars
    - wastedassign

  settings:
    errcheck:
      exclude-functions:
        # Deferred as a safety net; after a commit it always returns ErrTxDone.
        - (*database/sql.Tx).Rollback
        # Rows.Err reports the same error, and rowserrcheck demands that call.
        - (*database/sql.Rows).Close
    govet:
      enable: [nilness, unusedwrite]
    nolintlint:
      require-explanation: true
      require-specific: true
    testifylint:
      disable: [require-error, float-compare]

    # Imports run one way: middleware -> outbox -> store -> root, and
    # adapters/* -> adapters -> root. Tests may import anything.
    depguard:
      rules:
        everywhere:
          files: [$all]
          deny:
            - { pkg: github.com/pkg/errors, desc: use the standard errors package }
            - { pkg: io/ioutil, desc: use io and os }
        root:
          files: ["${config-path}/*.go", "!$test"]
          list-mode: strict
          allow: [$gostd, github.com/ThreeDotsLabs/watermill/message]
        store:
          files: ["${config-path}/store/**", "!$test"]
          deny:
            - { pkg: github.com/oncemill/oncemill/outbox, desc: the outbox is above the store }
        below-store:
          files: ["${config-path}/internal/{engine,tables,database,outboxdb,deadletter,wire}/**", "!$test"]
          deny:
            - { pkg: github.com/oncemill/oncemill/store, desc: the store is built on this package }
            - { pkg: github.com/oncemill/oncemill/outbox, desc: the store is built on this package }
            - { pkg: github.com/oncemill/oncemill/middleware, desc: the store is built on this package }
            - { pkg: github.com/oncemill/oncemill/adapters, desc: the store is built on this package }
        below-middleware:
          files: ["${config-path}/store/**", "${config-path}/outbox/**", "!$test"]
          deny:
            - { pkg: github.com/oncemill/oncemill/middleware, desc: middleware is the top layer }
        no-broker:
          files: ["${config-path}/store/**", "${config-path}/outbox/**", "${config-path}/middleware/**", "!$test"]
          deny:
            - { pkg: github.com/oncemill/oncemill/adapters, desc: this layer knows no broker }
        no-store:
          files: ["${config-path}/adapters/**", "${config-path}/internal/broker/**", "!$test"]
          deny:
            - { pkg: github.com/oncemill/oncemill/store, desc: adapters know no store }
            - { pkg: github.com/oncemill/oncemill/outbox, desc: adapters know no store }
            - { pkg: github.com/oncemill/oncemill/middleware, desc: adapters know no store }
            - { pkg: github.com/oncemill/oncemill/internal/engine, desc: adapters know no store }
            - { pkg: github.com/oncemill/oncemill/datalayers, desc: adapters know no store }
            - { pkg: github.com/oncemill/oncemill/internal/ops/dburl, desc: adapters know no store }
            - { pkg: github.com/oncemill/oncemill/internal/database/dbconn, desc: adapters know no store }
            - { pkg: github.com/oncemill/oncemill/internal/database/dialect, desc: adapters know no store }
            - { pkg: github.com/oncemill/oncemill/internal/database/schema, desc: adapters know no store }
            - { pkg: github.com/oncemill/oncemill/internal/outboxdb, desc: adapters know no store }
            - { pkg: github.com/oncemill/oncemill/internal/deadletter, desc: adapters know no store }
            - { pkg: github.com/oncemill/oncemill/internal/ops/inspect, desc: adapters know no store }
        no-sibling-adapter:
          files: ["${config-path}/adapters/**", "!$test"]
          list-mode: lax
          # The compiler keeps the other adapters out of this one.
          allow: [github.com/oncemill/oncemill/adapters/rocketmq/internal/]
          deny:
            - { pkg: github.com/oncemill/oncemill/adapters/, desc: what adapters share lives in internal/ }
        no-broker-client:
          files:
            - ${config-path}/adapters/*.go
            - ${config-path}/store/**
            - ${config-path}/outbox/**
            - ${config-path}/middleware/**
            - ${config-path}/internal/engine/**
            - ${config-path}/internal/broker/window/**
            - "!$test"
          deny:
            - { pkg: github.com/ThreeDotsLabs/watermill-, desc: a broker's client belongs in its adapter }
            - { pkg: github.com/IBM/sarama, desc: a broker's client belongs in its adapter }
            - { pkg: github.com/rabbitmq, desc: a broker's client belongs in its adapter }
            - { pkg: github.com/apache/rocketmq-client-go, desc: a broker's client belongs in its adapter }
        no-optional-dependency:
          files:
            - ${config-path}/adapters/*.go
            - ${config-path}/store/*.go
            - ${config-path}/outbox/*.go
            - ${config-path}/middleware/*.go
            - ${config-path}/middleware/{httpidem,lease}/*.go
            - ${config-path}/store/token/*.go
            - ${config-path}/internal/engine/**
            - "!$test"
          deny:
            - { pkg: github.com/go-sql-driver, desc: users compile only the drivers they pass in }
            - { pkg: github.com/jackc, desc: users compile only the drivers they pass in }
            - { pkg: gorm.io, desc: users compile only the drivers they pass in }
            - { pkg: modernc.org, desc: users compile only the drivers they pass in }
            - { pkg: github.com/redis, desc: users compile only the drivers they pass in }
            - { pkg: github.com/prometheus, desc: observers belong in telemetry/ }
            - { pkg: go.opentelemetry.io, desc: observers belong in telemetry/ }

  exclusions:
    presets: [std-error-handling]

formatters:
  enable: [gofmt, goimports]
  settings:
    goimports:
      local-prefixes: [github.com/oncemill/oncemill]

issues:
  max-issues-per-linter: 0
  max-same-issues: 0
