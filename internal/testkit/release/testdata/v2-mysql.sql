CREATE TABLE IF NOT EXISTS dead_letter (
    id           BIGINT NOT NULL AUTO_INCREMENT PRIMARY KEY,
    letter_key   VARBINARY(32) NOT NULL UNIQUE,
    consumer     VARBINARY(255) NOT NULL,
    biz_type     VARBINARY(128) NOT NULL,
    biz_id       VARBINARY(255) NOT NULL,
    execute_time BIGINT NOT NULL,
    message_id   LONGBLOB NOT NULL,
    topic        LONGBLOB NOT NULL,
    metadata     LONGBLOB NOT NULL,
    payload      LONGBLOB NOT NULL,
    last_error   LONGBLOB NOT NULL,
    attempts     BIGINT NOT NULL,
    replaying    TINYINT NOT NULL DEFAULT 0,
    created_at   DATETIME(6) NOT NULL DEFAULT (UTC_TIMESTAMP(6)),
    KEY dead_letter_biz_id (biz_id)
) ENGINE=InnoDB DEFAULT CHARSET=utf8mb4;

CREATE TABLE IF NOT EXISTS http_response (
    entry_key    VARBINARY(32) NOT NULL PRIMARY KEY,
    token        BIGINT NOT NULL,
    fingerprint  VARBINARY(32) NOT NULL,
    status       BIGINT NOT NULL,
    header       LONGBLOB NOT NULL,
    body         LONGBLOB NOT NULL,
    expires_at   DATETIME(6) NOT NULL,
    KEY http_response_expires_at (expires_at)
) ENGINE=InnoDB DEFAULT CHARSET=utf8mb4;

CREATE TABLE IF NOT EXISTS effect_lease (
    entry_key    VARBINARY(32) NOT NULL PRIMARY KEY,
    consumer     VARBINARY(255) NOT NULL,
    biz_type     VARBINARY(128) NOT NULL,
    biz_id       VARBINARY(255) NOT NULL,
    execute_time BIGINT NOT NULL,
    holder       BIGINT NOT NULL,
    fence        BIGINT NOT NULL,
    done         BIGINT NOT NULL,
    held_until   DATETIME(6) NOT NULL,
    expires_at   DATETIME(6) NOT NULL,
    KEY effect_lease_expires_at (expires_at)
) ENGINE=InnoDB DEFAULT CHARSET=utf8mb4;

CREATE TABLE IF NOT EXISTS oncemill_meta (
    name  VARCHAR(64) NOT NULL PRIMARY KEY,
    value BIGINT NOT NULL
) ENGINE=InnoDB DEFAULT CHARSET=utf8mb4;

CREATE TABLE IF NOT EXISTS outbox_message (
    id          BIGINT NOT NULL AUTO_INCREMENT PRIMARY KEY,
    topic       VARBINARY(255) NOT NULL,
    message_id  VARBINARY(255) NOT NULL,
    biz_id      VARBINARY(255) NOT NULL,
    biz_type    VARBINARY(128) NOT NULL,
    msg_key     VARBINARY(255) NOT NULL,
    metadata    LONGBLOB NOT NULL,
    payload     LONGBLOB NOT NULL,
    is_delayed  TINYINT NOT NULL DEFAULT 0,
    due_at      DATETIME(6) NOT NULL DEFAULT (UTC_TIMESTAMP(6)),
    state       TINYINT NOT NULL DEFAULT 0,
    lease_token BIGINT NOT NULL DEFAULT 0,
    attempts    BIGINT NOT NULL DEFAULT 0,
    last_error  LONGBLOB,
    created_at  DATETIME(6) NOT NULL DEFAULT (UTC_TIMESTAMP(6)),
    KEY outbox_message_due (state, due_at, id),
    KEY outbox_message_key (msg_key, is_delayed, id),
    KEY outbox_message_held (state, msg_key, id)
) ENGINE=InnoDB DEFAULT CHARSET=utf8mb4;

CREATE TABLE IF NOT EXISTS idempotent_record (
    consumer      VARBINARY(255) NOT NULL,
    biz_type      VARBINARY(128) NOT NULL,
    biz_id        VARBINARY(255) NOT NULL,
    execute_time  BIGINT NOT NULL,
    message_id    VARBINARY(255) NOT NULL,
    topic         VARBINARY(255) NOT NULL,
    msg_partition VARBINARY(255) NOT NULL,
    msg_offset    BIGINT NOT NULL,
    fingerprint   VARBINARY(16) NOT NULL,
    token         BIGINT NOT NULL,
    created_at    DATETIME(6) NOT NULL DEFAULT (UTC_TIMESTAMP(6)),
    PRIMARY KEY (consumer, biz_type, biz_id, execute_time),
    KEY idempotent_record_created (created_at)
) ENGINE=InnoDB DEFAULT CHARSET=utf8mb4;

CREATE TABLE IF NOT EXISTS idempotent_record_archive (
    id            BIGINT NOT NULL AUTO_INCREMENT PRIMARY KEY,
    consumer      VARBINARY(255) NOT NULL,
    biz_type      VARBINARY(128) NOT NULL,
    biz_id        VARBINARY(255) NOT NULL,
    execute_time  BIGINT NOT NULL,
    message_id    VARBINARY(255) NOT NULL,
    topic         VARBINARY(255) NOT NULL,
    msg_partition VARBINARY(255) NOT NULL,
    msg_offset    BIGINT NOT NULL,
    fingerprint   VARBINARY(16) NOT NULL,
    token         BIGINT NOT NULL,
    created_at    DATETIME(6) NOT NULL DEFAULT (UTC_TIMESTAMP(6)),
    KEY idempotent_record_archive_biz_id (biz_id)
) ENGINE=InnoDB DEFAULT CHARSET=utf8mb4;

CREATE TABLE IF NOT EXISTS one_time_token (
    entry_key    VARBINARY(32) NOT NULL PRIMARY KEY,
    expires_at   DATETIME(6) NOT NULL,
    KEY one_time_token_expires_at (expires_at)
) ENGINE=InnoDB DEFAULT CHARSET=utf8mb4;

INSERT INTO oncemill_meta (name, value) VALUES ('version', 1), ('shards', 1), ('store_id', CONV(HEX(RANDOM_BYTES(7)), 16, 10));

CREATE TABLE IF NOT EXISTS consumer (
    name         VARBINARY(255) NOT NULL PRIMARY KEY,
    handler      BLOB NOT NULL,
    topic        BLOB NOT NULL,
    group_name   BLOB NOT NULL,
    service      VARBINARY(255) NOT NULL,
    state        VARBINARY(255) NOT NULL,
    merged_into  VARBINARY(255) NOT NULL,
    intake       BIGINT NOT NULL,
    build        BIGINT NOT NULL,
    dropped_in   BIGINT NOT NULL,
    slowed_until BIGINT NOT NULL,
    created_at   BIGINT NOT NULL,
    alive_at     BIGINT NOT NULL,
    alive_until  BIGINT NOT NULL,
    applied_at   BIGINT NOT NULL,
    keying       BIGINT NOT NULL DEFAULT 0,
    marks_last   BIGINT NOT NULL DEFAULT 0,
    began_at     BIGINT NOT NULL DEFAULT 0
) ENGINE=InnoDB DEFAULT CHARSET=utf8mb4;

SET @oncemill_lock_wait = @@SESSION.lock_wait_timeout, SESSION lock_wait_timeout = 2;

SET @oncemill_sql_mode = @@SESSION.sql_mode, SESSION sql_mode = 'STRICT_ALL_TABLES';

ALTER TABLE dead_letter ADD COLUMN reason VARBINARY(32) NOT NULL DEFAULT x'';

ALTER TABLE dead_letter ADD COLUMN split_bytes BIGINT;

ALTER TABLE dead_letter ADD COLUMN delivery LONGBLOB;

SET @oncemill_alter = IF(
    EXISTS (SELECT 1 FROM information_schema.columns
            WHERE table_schema = DATABASE() AND table_name = 'dead_letter' AND column_name = 'error_head'),
    'DO 0',
    'ALTER TABLE dead_letter
        ADD COLUMN topic_head VARBINARY(256) AS (substr(topic, 1, 256)) VIRTUAL /*!80023 INVISIBLE */ /*M! INVISIBLE */,
        ADD COLUMN error_head VARBINARY(512) AS (substr(last_error, 1, 512)) VIRTUAL /*!80023 INVISIBLE */ /*M! INVISIBLE */');

PREPARE oncemill_alter FROM @oncemill_alter;

EXECUTE oncemill_alter;

DEALLOCATE PREPARE oncemill_alter;

SET @oncemill_alter = IF(
    EXISTS (SELECT 1 FROM information_schema.statistics
            WHERE table_schema = DATABASE() AND table_name = 'dead_letter' AND index_name = 'dead_letter_heads'),
    'DO 0',
    'ALTER TABLE dead_letter
        /*!80000 ADD KEY dead_letter_heads (consumer, id, biz_id, topic_head, error_head, reason, attempts, replaying, created_at), LOCK=NONE */');

PREPARE oncemill_alter FROM @oncemill_alter;

EXECUTE oncemill_alter;

DEALLOCATE PREPARE oncemill_alter;

SET SESSION lock_wait_timeout = @oncemill_lock_wait, sql_mode = @oncemill_sql_mode;

CREATE TABLE IF NOT EXISTS dead_letter_part (
    letter_key VARBINARY(32) NOT NULL,
    part       BIGINT NOT NULL,
    field      VARBINARY(16) NOT NULL,
    content    LONGBLOB NOT NULL,
    PRIMARY KEY (letter_key, part)
) ENGINE=InnoDB DEFAULT CHARSET=utf8mb4;

CREATE TABLE IF NOT EXISTS oncemill_history (
    id           BIGINT NOT NULL AUTO_INCREMENT PRIMARY KEY,
    happened_at  BIGINT NOT NULL,
    kind         VARBINARY(32) NOT NULL,
    consumer     VARBINARY(255) NOT NULL,
    topic        LONGBLOB NOT NULL,
    biz_type     VARBINARY(128) NOT NULL,
    biz_id       VARBINARY(255) NOT NULL,
    execute_time BIGINT NOT NULL,
    actor        LONGBLOB NOT NULL,
    detail       LONGBLOB NOT NULL,
    attempts     BIGINT NOT NULL,
    class        BIGINT NOT NULL,
    KEY oncemill_history_biz_id (biz_id, consumer),
    KEY oncemill_history_class (class, id),
    KEY oncemill_history_time (happened_at)
) ENGINE=InnoDB DEFAULT CHARSET=utf8mb4;

SET @oncemill_lock_wait = @@SESSION.lock_wait_timeout, SESSION lock_wait_timeout = 2;

ALTER TABLE effect_lease ADD COLUMN fingerprint VARBINARY(16);

ALTER TABLE effect_lease ADD COLUMN first_key VARBINARY(32);

ALTER TABLE effect_lease ADD COLUMN answer MEDIUMBLOB;

SET @oncemill_add_index = IF(
    EXISTS (SELECT 1 FROM information_schema.statistics
            WHERE table_schema = DATABASE() AND table_name = 'effect_lease' AND index_name = 'effect_lease_biz_id'),
    'DO 0',
    'ALTER TABLE effect_lease ADD KEY effect_lease_biz_id (biz_id), LOCK=NONE');

PREPARE oncemill_add_index FROM @oncemill_add_index;

EXECUTE oncemill_add_index;

DEALLOCATE PREPARE oncemill_add_index;

SET SESSION lock_wait_timeout = @oncemill_lock_wait;

SET @oncemill_lock_wait = @@SESSION.lock_wait_timeout, SESSION lock_wait_timeout = 2;

SET @oncemill_sql_mode = @@SESSION.sql_mode, SESSION sql_mode = 'STRICT_ALL_TABLES';

SET @oncemill_add_index = IF(
    EXISTS (SELECT 1 FROM information_schema.statistics
            WHERE table_schema = DATABASE() AND table_name = 'outbox_message' AND index_name = 'outbox_message_timer'),
    'DO 0',
    'ALTER TABLE outbox_message ADD KEY outbox_message_timer (is_delayed, biz_id, topic), LOCK=NONE');

PREPARE oncemill_add_index FROM @oncemill_add_index;

EXECUTE oncemill_add_index;

DEALLOCATE PREPARE oncemill_add_index;

SET SESSION lock_wait_timeout = @oncemill_lock_wait, sql_mode = @oncemill_sql_mode;

SET @oncemill_lock_wait = @@SESSION.lock_wait_timeout, SESSION lock_wait_timeout = 2;

SET @oncemill_sql_mode = @@SESSION.sql_mode, SESSION sql_mode = 'STRICT_ALL_TABLES';

ALTER TABLE outbox_message ADD COLUMN parent BIGINT;

SET @oncemill_add_index = IF(
    EXISTS (SELECT 1 FROM information_schema.statistics
            WHERE table_schema = DATABASE() AND table_name = 'outbox_message' AND index_name = 'outbox_message_parent'),
    'DO 0',
    'ALTER TABLE outbox_message ADD KEY outbox_message_parent (parent), LOCK=NONE');

PREPARE oncemill_add_index FROM @oncemill_add_index;

EXECUTE oncemill_add_index;

DEALLOCATE PREPARE oncemill_add_index;

SET SESSION lock_wait_timeout = @oncemill_lock_wait, sql_mode = @oncemill_sql_mode;

CREATE TABLE IF NOT EXISTS process_run (
    token    BIGINT NOT NULL PRIMARY KEY,
    service  VARBINARY(255) NOT NULL,
    alive_at BIGINT NOT NULL,
    running  VARBINARY(32) NOT NULL
) ENGINE=InnoDB DEFAULT CHARSET=utf8mb4;

CREATE TABLE IF NOT EXISTS outbox_route (
    topic        VARBINARY(255) NOT NULL,
    broker       VARBINARY(64) NOT NULL,
    previous     VARBINARY(64) NOT NULL,
    switched_at  BIGINT NOT NULL,
    moving_to    VARBINARY(64) NOT NULL,
    pause_token  BIGINT NOT NULL,
    paused_until BIGINT NOT NULL,
    PRIMARY KEY (topic)
) ENGINE=InnoDB DEFAULT CHARSET=utf8mb4;

CREATE TABLE IF NOT EXISTS outbox_sent (
    id         BIGINT NOT NULL AUTO_INCREMENT PRIMARY KEY,
    topic      VARBINARY(255) NOT NULL,
    message_id VARBINARY(255) NOT NULL,
    biz_id     VARBINARY(255) NOT NULL,
    biz_type   VARBINARY(128) NOT NULL,
    msg_key    VARBINARY(255) NOT NULL,
    metadata   LONGBLOB NOT NULL,
    payload    LONGBLOB NOT NULL,
    content    BIGINT NOT NULL,
    size_bytes BIGINT NOT NULL,
    broker     VARBINARY(64) NOT NULL,
    written_at BIGINT NOT NULL,
    sent_at    BIGINT NOT NULL,
    parent     BIGINT,
    KEY outbox_sent_parent (parent),
    KEY outbox_sent_topic (topic, sent_at, id),
    KEY outbox_sent_biz_id (biz_id)
) ENGINE=InnoDB DEFAULT CHARSET=utf8mb4;

CREATE TABLE IF NOT EXISTS outbox_sent_total (
    log           BIGINT NOT NULL,
    counted_to    BIGINT NOT NULL,
    trimmed_to    BIGINT NOT NULL,
    size_bytes    BIGINT NOT NULL,
    complete_from BIGINT NOT NULL,
    PRIMARY KEY (log)
) ENGINE=InnoDB DEFAULT CHARSET=utf8mb4;

CREATE TABLE IF NOT EXISTS outbox_reconciliation (
    topic         VARBINARY(255) NOT NULL,
    consumer      VARBINARY(255) NOT NULL,
    service       VARBINARY(255) NOT NULL,
    checked_at    BIGINT NOT NULL,
    span_from     BIGINT NOT NULL,
    span_to       BIGINT NOT NULL,
    sent          BIGINT NOT NULL,
    applied       BIGINT NOT NULL,
    missing       BIGINT NOT NULL,
    missing_since BIGINT NOT NULL,
    missing_until BIGINT NOT NULL DEFAULT 0,
    keying        BIGINT NOT NULL DEFAULT 0,
    claimed_at    BIGINT NOT NULL DEFAULT 0,
    PRIMARY KEY (topic, consumer, service)
) ENGINE=InnoDB DEFAULT CHARSET=utf8mb4;

CREATE TABLE IF NOT EXISTS waiting_message (
    id           BIGINT NOT NULL AUTO_INCREMENT PRIMARY KEY,
    letter_key   VARBINARY(32) NOT NULL,
    letter_id    BIGINT NOT NULL,
    consumer     VARBINARY(255) NOT NULL,
    biz_type     VARBINARY(128) NOT NULL,
    biz_id       VARBINARY(255) NOT NULL,
    execute_time BIGINT NOT NULL,
    key_hash     BIGINT NOT NULL,
    place        BIGINT NOT NULL,
    due_at       BIGINT NOT NULL,
    retry_at     BIGINT NOT NULL,
    lease_token  BIGINT NOT NULL,
    attempts     BIGINT NOT NULL,
    failures     BIGINT NOT NULL,
    last_error   LONGBLOB NOT NULL,
    topic        LONGBLOB NOT NULL,
    message_id   LONGBLOB NOT NULL,
    metadata     LONGBLOB NOT NULL,
    payload      LONGBLOB NOT NULL,
    delivery     LONGBLOB NOT NULL,
    split_bytes  BIGINT,
    created_at   DATETIME(6) NOT NULL DEFAULT (UTC_TIMESTAMP(6)),
    UNIQUE (letter_key, letter_id, key_hash),
    KEY waiting_message_due (consumer, due_at),
    KEY waiting_message_key (consumer, key_hash, place, id),
    KEY waiting_message_lease (lease_token),
    KEY waiting_message_biz_id (biz_id)
) ENGINE=InnoDB DEFAULT CHARSET=utf8mb4;

SET @oncemill_sql_mode = @@SESSION.sql_mode, SESSION sql_mode = 'STRICT_ALL_TABLES';

SET @oncemill_alter = IF(
    EXISTS (SELECT 1 FROM information_schema.columns
            WHERE table_schema = DATABASE() AND table_name = 'waiting_message' AND column_name = 'error_head'),
    'DO 0',
    'ALTER TABLE waiting_message
        ADD COLUMN topic_head VARBINARY(256) AS (substr(topic, 1, 256)) VIRTUAL /*!80023 INVISIBLE */ /*M! INVISIBLE */,
        ADD COLUMN error_head VARBINARY(512) AS (substr(last_error, 1, 512)) VIRTUAL /*!80023 INVISIBLE */ /*M! INVISIBLE */');

PREPARE oncemill_alter FROM @oncemill_alter;

EXECUTE oncemill_alter;

DEALLOCATE PREPARE oncemill_alter;

SET @oncemill_alter = IF(
    EXISTS (SELECT 1 FROM information_schema.statistics
            WHERE table_schema = DATABASE() AND table_name = 'waiting_message' AND index_name = 'waiting_message_heads'),
    'DO 0',
    'ALTER TABLE waiting_message
        /*!80000 ADD KEY waiting_message_heads (consumer, id, biz_id, topic_head, error_head, failures, letter_id, created_at), LOCK=NONE */');

PREPARE oncemill_alter FROM @oncemill_alter;

EXECUTE oncemill_alter;

DEALLOCATE PREPARE oncemill_alter;

SET SESSION sql_mode = @oncemill_sql_mode;

INSERT INTO oncemill_meta (name, value) VALUES ('version_2', 2), ('created_as', 2);

INSERT INTO idempotent_record (consumer, biz_type, biz_id, execute_time, message_id, topic, msg_partition, msg_offset, fingerprint, token, created_at)
VALUES (x'73746f636b', x'6f72646572', x'6170706c696564', 0, x'757569642d6170706c696564', x'6f7264657273', x'33', 7, x'7fcc8a45b5a6cec4384b2ee4a8acc646', 9138011758385217701, '2026-12-31 10:28:01.852053');

INSERT INTO outbox_message (topic, message_id, biz_id, biz_type, msg_key, metadata, payload, is_delayed, due_at, state, lease_token, attempts, last_error, created_at, parent)
VALUES (x'6f7264657273', x'757569642d7061726b6564', x'7061726b6564', x'6f72646572', x'7061726b6564', x'7b2262697a4964223a227061726b6564222c2262697a54797065223a226f72646572222c226b6579223a227061726b6564222c226e6f7465223a22e8aea2e58d95227d', x'00ff7061726b6564', 0, '2026-12-31 10:28:03.220927', 2, 0, 1, x'746f6f206c61726765', '2026-12-31 10:28:03.160974', NULL);

INSERT INTO outbox_message (topic, message_id, biz_id, biz_type, msg_key, metadata, payload, is_delayed, due_at, state, lease_token, attempts, last_error, created_at, parent)
VALUES (x'6f7264657273', x'757569642d70656e64696e67', x'70656e64696e67', x'6f72646572', x'70656e64696e67', x'5b5b22626d39305a513d3d222c222f773d3d225d2c5b22596d6c365357513d222c22634756755a476c755a773d3d225d2c5b2261325635222c22634756755a476c755a773d3d225d2c5b22596d6c3656486c775a513d3d222c2262334a6b5a58493d225d5d', x'00ff70656e64696e67', 0, '2026-12-31 10:28:03.252396', 0, 0, 0, NULL, '2026-12-31 10:28:03.252396', NULL);

INSERT INTO outbox_message (topic, message_id, biz_id, biz_type, msg_key, metadata, payload, is_delayed, due_at, state, lease_token, attempts, last_error, created_at, parent)
VALUES (x'6f7264657273', x'757569642d64656c61796564', x'64656c61796564', x'6f72646572', x'64656c61796564', x'7b2262697a4964223a2264656c61796564222c2262697a54797065223a226f72646572222c226578656375746554696d65223a2237323538313138343030303030222c226b6579223a2264656c61796564222c226e6f7465223a22e8aea2e58d95227d', x'00ff64656c61796564', 1, '2200-01-01 00:00:00.000000', 0, 0, 0, NULL, '2026-12-31 10:28:03.256333', NULL);

INSERT INTO dead_letter (letter_key, consumer, biz_type, biz_id, execute_time, message_id, topic, metadata, payload, last_error, attempts, replaying, created_at, reason, split_bytes, delivery)
VALUES (x'6b97e0175e86fda30e97b7cf1347b806e0d2a3b1d7e33f065361589297018f76', x'73746f636b', x'6f72646572', x'64656164', 0, x'757569642d64656164', x'6f7264657273', x'7b2262697a4964223a2264656164222c2262697a54797065223a226f72646572222c226b6579223a2264656164222c226e6f7465223a22e8aea2e58d95227d', x'00ff64656164', x'6e6f20737563682070726f64756374', 1, 0, '2026-12-31 10:28:01.868146', x'6661696c6564', NULL, x'7b22746f706963223a2262334a6b5a584a7a222c22706172746974696f6e223a224d773d3d222c226f6666736574223a377d');

INSERT INTO waiting_message (letter_key, letter_id, consumer, biz_type, biz_id, execute_time, key_hash, place, due_at, retry_at, lease_token, attempts, failures, last_error, topic, message_id, metadata, payload, delivery, split_bytes, created_at)
VALUES (x'0a5f3f80a59c22c98d8005c27fcc75fe79e9a4bd667e2ecea0160a779be16ee6', 0, x'73746f636b', x'6f72646572', x'77616974696e67', 0, 4640908786818019110, 4611686018427387904, 1798712884019, 1798712884019, 0, 4, 4, x'7374696c6c2062726f6b656e', x'6f7264657273', x'757569642d77616974696e67', x'7b2262697a4964223a2277616974696e67222c2262697a54797065223a226f72646572222c226b6579223a2277616974696e67222c226e6f7465223a22e8aea2e58d95227d', x'00ff77616974696e67', x'7b22746f706963223a2262334a6b5a584a7a222c226f6666736574223a302c22636f756e74223a312c227365636f6e6473223a313739383731323838312c226e616e6f73223a3838303333323333387d', NULL, '2026-12-31 10:28:03.123846');

INSERT INTO consumer (name, handler, topic, group_name, service, state, merged_into, intake, build, dropped_in, slowed_until, created_at, alive_at, alive_until, applied_at, keying, marks_last, began_at)
VALUES (x'73746f636b', x'73746f636b', x'6f7264657273', x'73746f636b', x'6769746875622e636f6d2f6f6e63656d696c6c2f6f6e63656d696c6c2f696e7465726e616c2f746573746b69742f72656c656173652e74657374', x'616374697665', x'', 2, 163925130300879060, 0, 0, 1798712881842, 1798712882350, 1798712883144, 0, 0, 0, 0);

INSERT INTO outbox_sent (topic, message_id, biz_id, biz_type, msg_key, metadata, payload, content, size_bytes, broker, written_at, sent_at, parent)
VALUES (x'6f7264657273', x'757569642d73656e74', x'73656e74', x'6f72646572', x'73656e74', x'7b2262697a4964223a2273656e74222c2262697a54797065223a226f72646572222c226b6579223a2273656e74222c226e6f7465223a22e8aea2e58d95227d', x'00ff73656e74', 0, 290, x'64656661756c74', 1798712883151, 1798712883209, NULL);

INSERT INTO outbox_sent_total (log, counted_to, trimmed_to, size_bytes, complete_from)
VALUES (1, 0, 0, 0, 1798712883180);

INSERT INTO outbox_route (topic, broker, previous, switched_at, moving_to, pause_token, paused_until)
VALUES (x'6f7264657273', x'64656661756c74', x'', 0, x'', 0, 0);

INSERT INTO oncemill_history (happened_at, kind, consumer, topic, biz_type, biz_id, execute_time, actor, detail, attempts, class)
VALUES (1798712881874, x'7061726b6564', x'73746f636b', x'6f7264657273', x'6f72646572', x'64656164', 0, x'', x'6e6f20737563682070726f64756374', 1, 0);

INSERT INTO oncemill_history (happened_at, kind, consumer, topic, biz_type, biz_id, execute_time, actor, detail, attempts, class)
VALUES (1798712883129, x'6661696c6564', x'73746f636b', x'6f7264657273', x'6f72646572', x'77616974696e67', 0, x'', x'7374696c6c2062726f6b656e', 4, 0);
