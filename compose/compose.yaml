# Servers for the examples and for local work, one profile each:
#
#   docker compose -f compose/compose.yaml --profile kafka --profile postgres up --wait
#
# Ports are published on loopback only, and brokers advertise 127.0.0.1, so
# clients run on the host. The passwords are public. `down --volumes` deletes the data.
# compose_test.go holds the versions and settings in step with scripts/services.
name: oncemill

x-health: &health
  interval: 3s
  timeout: 15s
  retries: 40

services:
  postgres:
    profiles: [postgres]
    image: postgres:18.6
    ports: ["127.0.0.1:5432:5432"]
    environment:
      POSTGRES_USER: oncemill
      POSTGRES_PASSWORD: oncemill
      POSTGRES_DB: oncemill
    command:
      - --timezone=UTC
      - --max_connections=500
      - --shared_buffers=512MB
      - --max_wal_size=2GB
      - --fsync=on
      - --synchronous_commit=on
    shm_size: 256m
    healthcheck:
      <<: *health
      # Over TCP, which the image's set-up server does not listen on.
      test: [CMD, pg_isready, --host=127.0.0.1, --username=oncemill]

  mysql:
    profiles: [mysql]
    image: mysql:8.4.2
    ports: ["127.0.0.1:3306:3306"]
    environment:
      MYSQL_RANDOM_ROOT_PASSWORD: "yes"
      MYSQL_USER: oncemill
      MYSQL_PASSWORD: oncemill
      MYSQL_DATABASE: oncemill
    command:
      - --mysqlx=OFF
      - --max-connections=500
      - --max-connect-errors=1000000
      - --innodb-buffer-pool-size=512M
      - --innodb-redo-log-capacity=256M
      - --innodb-flush-log-at-trx-commit=1
      - --sync-binlog=1
      - --binlog-expire-logs-seconds=3600
    volumes: ["./mysql-init.sql:/docker-entrypoint-initdb.d/oncemill.sql:ro"]
    healthcheck:
      <<: *health
      test: [CMD, mysql, --host=127.0.0.1, --user=oncemill, --password=oncemill, --execute=SELECT 1]

  mariadb:
    profiles: [mariadb]
    image: mariadb:10.11
    ports: ["127.0.0.1:3307:3306"]
    environment:
      MARIADB_RANDOM_ROOT_PASSWORD: "yes"
      MARIADB_USER: oncemill
      MARIADB_PASSWORD: oncemill
      MARIADB_DATABASE: oncemill
    command:
      - --max-connections=500
      - --max-connect-errors=1000000
      - --innodb-buffer-pool-size=256M
      - --innodb-flush-log-at-trx-commit=1
    volumes: ["./mysql-init.sql:/docker-entrypoint-initdb.d/oncemill.sql:ro"]
    healthcheck:
      <<: *health
      test: [CMD, mariadb, --host=127.0.0.1, --user=oncemill, --password=oncemill, --execute=SELECT 1]

  redis:
    profiles: [redis]
    image: redis:8.8.0
    ports: ["127.0.0.1:6379:6379"]
    command: [redis-server, --appendonly, "yes"]
    healthcheck:
      <<: *health
      test: [CMD-SHELL, redis-cli ping | grep -q PONG]

  rabbitmq:
    profiles: [rabbitmq]
    image: rabbitmq:4.2.5
    # The node's data is filed under its host name.
    hostname: rabbitmq
    ports: ["127.0.0.1:5672:5672"]
    environment:
      RABBITMQ_DEFAULT_USER: oncemill
      RABBITMQ_DEFAULT_PASS: oncemill
    healthcheck:
      <<: *health
      # Not rabbitmq-diagnostics: run as root during the boot, it can create a
      # cookie file that the server may not read.
      test: [CMD, bash, -c, "exec 3<>/dev/tcp/127.0.0.1/5672"]

  kafka:
    profiles: [kafka]
    image: apache/kafka:4.1.1
    ports: ["127.0.0.1:9092:9092"]
    environment:
      KAFKA_PROCESS_ROLES: broker,controller
      KAFKA_NODE_ID: 1
      KAFKA_CONTROLLER_QUORUM_VOTERS: 1@127.0.0.1:9093
      KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
      KAFKA_INTER_BROKER_LISTENER_NAME: PLAINTEXT
      KAFKA_LISTENERS: PLAINTEXT://:9092,CONTROLLER://127.0.0.1:9093
      KAFKA_ADVERTISED_LISTENERS: PLAINTEXT://127.0.0.1:9092
      KAFKA_LISTENER_SECURITY_PROTOCOL_MAP: CONTROLLER:PLAINTEXT,PLAINTEXT:PLAINTEXT
      KAFKA_LOG_FLUSH_INTERVAL_MESSAGES: 1
      KAFKA_NUM_PARTITIONS: 4
      KAFKA_AUTO_CREATE_TOPICS_ENABLE: "false"
      KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR: 1
      KAFKA_OFFSETS_TOPIC_NUM_PARTITIONS: 2
      KAFKA_TRANSACTION_STATE_LOG_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_MIN_ISR: 1
      KAFKA_TRANSACTION_STATE_LOG_NUM_PARTITIONS: 2
      KAFKA_SHARE_COORDINATOR_STATE_TOPIC_REPLICATION_FACTOR: 1
      KAFKA_SHARE_COORDINATOR_STATE_TOPIC_MIN_ISR: 1
      KAFKA_GROUP_INITIAL_REBALANCE_DELAY_MS: 0
      KAFKA_GROUP_MIN_SESSION_TIMEOUT_MS: 1000
      KAFKA_TRANSACTION_ABORT_TIMED_OUT_TRANSACTION_CLEANUP_INTERVAL_MS: 1000
      KAFKA_BROKER_HEARTBEAT_INTERVAL_MS: 1000
      KAFKA_BROKER_SESSION_TIMEOUT_MS: 5000
    healthcheck:
      <<: *health
      test: [CMD, /opt/kafka/bin/kafka-broker-api-versions.sh, --bootstrap-server, "127.0.0.1:9092"]

  rocketmq-namesrv:
    profiles: [rocketmq]
    image: apache/rocketmq:5.3.3
    ports: ["127.0.0.1:9876:9876"]
    environment:
      JAVA_OPT_EXT: -Xms128m -Xmx256m -Xmn64m
    command: [sh, mqnamesrv]
    healthcheck:
      <<: *health
      test: [CMD, bash, -c, "exec 3<>/dev/tcp/127.0.0.1/9876"]

  rocketmq:
    profiles: [rocketmq]
    image: apache/rocketmq:5.3.3
    ports: ["127.0.0.1:10909:10909", "127.0.0.1:10911:10911"]
    environment:
      NAMESRV_ADDR: rocketmq-namesrv:9876
      JAVA_OPT_EXT: -Xms256m -Xmx1g -Xmn128m
    command: [sh, mqbroker, -c, /etc/rocketmq-broker.conf]
    volumes: ["./rocketmq-broker.conf:/etc/rocketmq-broker.conf:ro"]
    depends_on:
      rocketmq-namesrv:
        condition: service_healthy
    healthcheck:
      <<: *health
      # Clients find the broker only once the name server lists it.
      test: [CMD-SHELL, sh mqadmin clusterList | grep -q broker-a]
