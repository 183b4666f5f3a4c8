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

    # Imports run one way, and tests may import anything:
    #   middleware -> outbox -> store -> root
    #   adapters/* -> adapters -> internal/broker -> root
    #   in internal/: ops, relay, grouping, consumers -> engine -> tables -> database -> wire, backoff -> root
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
        below-middleware:
          files: ["${config-path}/store/**", "${config-path}/outbox/**", "!$test"]
          deny:
            - { pkg: github.com/oncemill/oncemill/middleware, desc: middleware is the top layer }
        no-broker:
          files: ["${config-path}/store/**", "${config-path}/outbox/**", "${config-path}/middleware/**", "!$test"]
          deny:
            - { pkg: github.com/oncemill/oncemill/adapters, desc: this layer knows no broker }
        # Each layer is denied every package of ours, except the root and those that it lists.
        backoff:
          files:
            - "${config-path}/internal/backoff/**"
            - "!$test"
          list-mode: lax
          deny:
            - { pkg: github.com/oncemill/oncemill/, desc: imports run downward only }
        wire:
          files:
            - "${config-path}/internal/wire/**"
            - "!$test"
          list-mode: lax
          allow:
            - github.com/oncemill/oncemill/internal/wire
          deny:
            - { pkg: github.com/oncemill/oncemill/, desc: imports run downward only }
        database:
          files:
            - "${config-path}/internal/database/**"
            - "!$test"
          list-mode: lax
          allow:
            - github.com/oncemill/oncemill/internal/backoff
            - github.com/oncemill/oncemill/internal/wire
            - github.com/oncemill/oncemill/internal/database
          deny:
            - { pkg: github.com/oncemill/oncemill/, desc: imports run downward only }
        tables:
          files:
            - "${config-path}/internal/tables/**"
            - "!$test"
          list-mode: lax
          allow:
            - github.com/oncemill/oncemill/internal/backoff
            - github.com/oncemill/oncemill/internal/wire
            - github.com/oncemill/oncemill/internal/database
            - github.com/oncemill/oncemill/internal/tables
          deny:
            - { pkg: github.com/oncemill/oncemill/, desc: imports run downward only }
        engine:
          files:
            - "${config-path}/internal/engine/**"
            - "!$test"
          list-mode: lax
          allow:
            - github.com/oncemill/oncemill/internal/backoff
            - github.com/oncemill/oncemill/internal/wire
            - github.com/oncemill/oncemill/internal/database
            - github.com/oncemill/oncemill/internal/tables
            - github.com/oncemill/oncemill/internal/engine
          deny:
            - { pkg: github.com/oncemill/oncemill/, desc: imports run downward only }
        above-the-engine:
          files:
            - "${config-path}/internal/{relay,grouping,consumers}/**"
            - "!$test"
          list-mode: lax
          allow:
            - github.com/oncemill/oncemill/internal/backoff
            - github.com/oncemill/oncemill/internal/wire
            - github.com/oncemill/oncemill/internal/database
            - github.com/oncemill/oncemill/internal/tables
            - github.com/oncemill/oncemill/internal/engine
          deny:
            - { pkg: github.com/oncemill/oncemill/, desc: imports run downward only }
        ops:
          files:
            - "${config-path}/internal/ops/**"
            - "!${config-path}/internal/ops/dburl/**"
            - "!${config-path}/internal/ops/routes/**" # it asks brokers too, and only programs import it
            - "!$test"
          list-mode: lax
          allow:
            - github.com/oncemill/oncemill/internal/backoff
            - github.com/oncemill/oncemill/internal/wire
            - github.com/oncemill/oncemill/internal/database
            - github.com/oncemill/oncemill/internal/tables
            - github.com/oncemill/oncemill/internal/engine
            - github.com/oncemill/oncemill/internal/ops/display
            - github.com/oncemill/oncemill/internal/ops/doctor
            - github.com/oncemill/oncemill/internal/ops/importer
            - github.com/oncemill/oncemill/internal/ops/inspect
            - github.com/oncemill/oncemill/internal/ops/kept
            - github.com/oncemill/oncemill/internal/ops/reconcile
          deny:
            - { pkg: github.com/oncemill/oncemill/, desc: imports run downward only }
        # It opens a public store from a URL, for programs. Nothing else under internal/ may import one.
        dburl:
          files:
            - "${config-path}/internal/ops/dburl/**"
            - "!$test"
          list-mode: lax
          allow:
            - github.com/oncemill/oncemill/internal/database/dialect
            - github.com/oncemill/oncemill/internal/database/dsn
            - github.com/oncemill/oncemill/store$
            - github.com/oncemill/oncemill/store/mysql
            - github.com/oncemill/oncemill/store/postgres
            - github.com/oncemill/oncemill/store/sqlite
          deny:
            - { pkg: github.com/oncemill/oncemill/, desc: imports run downward only }
        broker:
          files:
            - "${config-path}/internal/broker/**"
            - "!$test"
          list-mode: lax
          allow:
            - github.com/oncemill/oncemill/internal/backoff
            - github.com/oncemill/oncemill/internal/wire
            - github.com/oncemill/oncemill/internal/broker
          deny:
            - { pkg: github.com/oncemill/oncemill/, desc: imports run downward only }
        # No store, and no other adapter. The compiler keeps the others out of RocketMQ's internal/.
        adapters:
          files:
            - "${config-path}/adapters/**"
            - "!$test"
          list-mode: lax
          allow:
            - github.com/oncemill/oncemill/internal/backoff
            - github.com/oncemill/oncemill/internal/wire
            - github.com/oncemill/oncemill/internal/broker
            - github.com/oncemill/oncemill/internal/database/dsn
            - github.com/oncemill/oncemill/adapters$
            - github.com/oncemill/oncemill/adapters/rocketmq/internal/
          deny:
            - { pkg: github.com/oncemill/oncemill/, desc: imports run downward only }
        # It is wiring on top of the rest. Users pass it their drivers.
        service:
          files: ["${config-path}/service/**", "${config-path}/internal/settings/**", "!$test"]
          deny:
            - { pkg: github.com/oncemill/oncemill/adapters/, desc: users compile only the drivers they pass in }
            - { pkg: github.com/oncemill/oncemill/internal/ops/dburl, desc: users compile only the drivers they pass in }
        no-testkit:
          files:
            - "$all"
            - "!${config-path}/internal/testkit/**"
            - "!${config-path}/bench/**"
            - "!$test"
          list-mode: lax
          deny:
            - { pkg: github.com/oncemill/oncemill/internal/testkit, desc: only tests and bench/ may use test support }
        no-broker-client:
          files:
            - ${config-path}/adapters/*.go
            - ${config-path}/store/**
            - ${config-path}/outbox/**
            - ${config-path}/middleware/**
            - ${config-path}/internal/{backoff,broker,consumers,database,engine,grouping,ops,relay,tables,wire}/**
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
            - ${config-path}/internal/{backoff,broker,consumers,engine,grouping,relay,tables,wire}/**
            - ${config-path}/internal/database/*.go
            - ${config-path}/internal/database/{dbconn,dialect,schema}/**
            - ${config-path}/internal/ops/{display,kept}/**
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
