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

SET @oncemill_lock_wait = @@SESSION.lock_wait_timeout, SESSION lock_wait_timeout = 2;

ALTER TABLE dead_letter ADD COLUMN reason VARBINARY(32) NOT NULL DEFAULT x'';

ALTER TABLE dead_letter ADD COLUMN split_bytes BIGINT;

SET SESSION lock_wait_timeout = @oncemill_lock_wait;

CREATE TABLE IF NOT EXISTS dead_letter_part (
    letter_key VARBINARY(32) NOT NULL,
    part       BIGINT NOT NULL,
    field      VARBINARY(16) NOT NULL,
    content    LONGBLOB NOT NULL,
    PRIMARY KEY (letter_key, part)
) ENGINE=InnoDB DEFAULT CHARSET=utf8mb4;

SET @oncemill_lock_wait = @@SESSION.lock_wait_timeout, SESSION lock_wait_timeout = 2;

ALTER TABLE effect_lease ADD COLUMN fingerprint VARBINARY(16);

SET SESSION lock_wait_timeout = @oncemill_lock_wait;

INSERT INTO oncemill_meta (name, value) VALUES ('version_2', 2);

INSERT INTO idempotent_record (consumer, biz_type, biz_id, execute_time, message_id, topic, msg_partition, msg_offset, fingerprint, token, created_at)
VALUES (x'73746f636b', x'6f72646572', x'6170706c696564', 0, x'757569642d6170706c696564', x'6f7264657273', x'33', 7, x'7fcc8a45b5a6cec4384b2ee4a8acc646', 2095640146487604047, '2026-12-29 16:02:40.250192');

INSERT INTO outbox_message (topic, message_id, biz_id, biz_type, msg_key, metadata, payload, is_delayed, due_at, state, lease_token, attempts, last_error, created_at)
VALUES (x'6f7264657273', x'757569642d7061726b6564', x'7061726b6564', x'6f72646572', x'7061726b6564', x'7b2262697a4964223a227061726b6564222c2262697a54797065223a226f72646572222c226b6579223a227061726b6564222c226e6f7465223a22e8aea2e58d95227d', x'00ff7061726b6564', 0, '2026-12-29 16:02:40.790776', 2, 0, 1, x'746f6f206c61726765', '2026-12-29 16:02:40.626691');

INSERT INTO outbox_message (topic, message_id, biz_id, biz_type, msg_key, metadata, payload, is_delayed, due_at, state, lease_token, attempts, last_error, created_at)
VALUES (x'6f7264657273', x'757569642d70656e64696e67', x'70656e64696e67', x'6f72646572', x'70656e64696e67', x'5b5b22596d6c3656486c775a513d3d222c2262334a6b5a58493d225d2c5b22626d39305a513d3d222c222f773d3d225d2c5b22596d6c365357513d222c22634756755a476c755a773d3d225d2c5b2261325635222c22634756755a476c755a773d3d225d5d', x'00ff70656e64696e67', 0, '2026-12-29 16:02:40.912994', 0, 0, 0, NULL, '2026-12-29 16:02:40.912994');

INSERT INTO outbox_message (topic, message_id, biz_id, biz_type, msg_key, metadata, payload, is_delayed, due_at, state, lease_token, attempts, last_error, created_at)
VALUES (x'6f7264657273', x'757569642d64656c61796564', x'64656c61796564', x'6f72646572', x'64656c61796564', x'7b2262697a4964223a2264656c61796564222c2262697a54797065223a226f72646572222c226578656375746554696d65223a2237323538313138343030303030222c226b6579223a2264656c61796564222c226e6f7465223a22e8aea2e58d95227d', x'00ff64656c61796564', 1, '2200-01-01 00:00:00.000000', 0, 0, 0, NULL, '2026-12-29 16:02:40.949301');

INSERT INTO dead_letter (letter_key, consumer, biz_type, biz_id, execute_time, message_id, topic, metadata, payload, last_error, attempts, replaying, created_at, reason, split_bytes)
VALUES (x'6b97e0175e86fda30e97b7cf1347b806e0d2a3b1d7e33f065361589297018f76', x'73746f636b', x'6f72646572', x'64656164', 0, x'757569642d64656164', x'6f7264657273', x'7b2262697a4964223a2264656164222c2262697a54797065223a226f72646572222c226b6579223a2264656164222c226e6f7465223a22e8aea2e58d95227d', x'00ff64656164', x'6e6f20737563682070726f64756374', 1, 0, '2026-12-29 16:02:40.571935', x'6661696c6564', NULL);
