CREATE TABLE IF NOT EXISTS dead_letter (
    id           INTEGER PRIMARY KEY AUTOINCREMENT,
    letter_key   BLOB NOT NULL UNIQUE,
    consumer     BLOB NOT NULL,
    biz_type     BLOB NOT NULL,
    biz_id       BLOB NOT NULL,
    execute_time INTEGER NOT NULL,
    message_id   BLOB NOT NULL,
    topic        BLOB NOT NULL,
    metadata     BLOB NOT NULL,
    payload      BLOB NOT NULL,
    last_error   BLOB NOT NULL,
    attempts     INTEGER NOT NULL,
    replaying    INTEGER NOT NULL DEFAULT 0,
    created_at   INTEGER NOT NULL DEFAULT (CAST(round((julianday('now') - 2440587.5) * 86400000) AS INTEGER))
) STRICT;

CREATE INDEX IF NOT EXISTS dead_letter_biz_id ON dead_letter (biz_id);

CREATE TABLE IF NOT EXISTS http_response (
    entry_key    BLOB NOT NULL PRIMARY KEY,
    token        INTEGER NOT NULL,
    fingerprint  BLOB NOT NULL,
    status       INTEGER NOT NULL,
    header       BLOB NOT NULL,
    body         BLOB NOT NULL,
    expires_at   INTEGER NOT NULL
) STRICT;

CREATE INDEX IF NOT EXISTS http_response_expires_at ON http_response (expires_at);

CREATE TABLE IF NOT EXISTS effect_lease (
    entry_key    BLOB NOT NULL PRIMARY KEY,
    consumer     BLOB NOT NULL,
    biz_type     BLOB NOT NULL,
    biz_id       BLOB NOT NULL,
    execute_time INTEGER NOT NULL,
    holder       INTEGER NOT NULL,
    fence        INTEGER NOT NULL,
    done         INTEGER NOT NULL,
    held_until   INTEGER NOT NULL,
    expires_at   INTEGER NOT NULL
) STRICT;

CREATE INDEX IF NOT EXISTS effect_lease_expires_at ON effect_lease (expires_at);

CREATE TABLE IF NOT EXISTS oncemill_meta (
    name  TEXT NOT NULL PRIMARY KEY,
    value INTEGER NOT NULL
) STRICT;

CREATE TABLE IF NOT EXISTS outbox_message (
    id          INTEGER PRIMARY KEY AUTOINCREMENT,
    topic       BLOB NOT NULL,
    message_id  BLOB NOT NULL,
    biz_id      BLOB NOT NULL,
    biz_type    BLOB NOT NULL,
    msg_key     BLOB NOT NULL,
    metadata    BLOB NOT NULL,
    payload     BLOB NOT NULL,
    is_delayed  INTEGER NOT NULL DEFAULT 0,
    due_at      INTEGER NOT NULL DEFAULT (CAST(round((julianday('now') - 2440587.5) * 86400000) AS INTEGER)),
    state       INTEGER NOT NULL DEFAULT 0,
    lease_token INTEGER NOT NULL DEFAULT 0,
    attempts    INTEGER NOT NULL DEFAULT 0,
    last_error  BLOB,
    created_at  INTEGER NOT NULL DEFAULT (CAST(round((julianday('now') - 2440587.5) * 86400000) AS INTEGER))
) STRICT;

CREATE INDEX IF NOT EXISTS outbox_message_due ON outbox_message (state, due_at, id);

CREATE INDEX IF NOT EXISTS outbox_message_key ON outbox_message (msg_key, is_delayed, id);

CREATE INDEX IF NOT EXISTS outbox_message_held ON outbox_message (state, msg_key, id) WHERE state = 1;

CREATE TABLE IF NOT EXISTS idempotent_record (
    consumer      BLOB NOT NULL,
    biz_type      BLOB NOT NULL,
    biz_id        BLOB NOT NULL,
    execute_time  INTEGER NOT NULL,
    message_id    BLOB NOT NULL,
    topic         BLOB NOT NULL,
    msg_partition BLOB NOT NULL,
    msg_offset    INTEGER NOT NULL,
    fingerprint   BLOB NOT NULL,
    token         INTEGER NOT NULL,
    created_at    INTEGER NOT NULL DEFAULT (CAST(round((julianday('now') - 2440587.5) * 86400000) AS INTEGER)),
    CONSTRAINT uk_biz_type_biz_id PRIMARY KEY (consumer, biz_type, biz_id, execute_time)
) STRICT, WITHOUT ROWID;

CREATE INDEX IF NOT EXISTS idempotent_record_created ON idempotent_record (created_at);

CREATE TABLE IF NOT EXISTS idempotent_record_archive (
    id            INTEGER PRIMARY KEY,
    consumer      BLOB NOT NULL,
    biz_type      BLOB NOT NULL,
    biz_id        BLOB NOT NULL,
    execute_time  INTEGER NOT NULL,
    message_id    BLOB NOT NULL,
    topic         BLOB NOT NULL,
    msg_partition BLOB NOT NULL,
    msg_offset    INTEGER NOT NULL,
    fingerprint   BLOB NOT NULL,
    token         INTEGER NOT NULL,
    created_at    INTEGER NOT NULL DEFAULT (CAST(round((julianday('now') - 2440587.5) * 86400000) AS INTEGER))
) STRICT;

CREATE INDEX IF NOT EXISTS idempotent_record_archive_biz_id ON idempotent_record_archive (biz_id);

CREATE TABLE IF NOT EXISTS one_time_token (
    entry_key    BLOB NOT NULL PRIMARY KEY,
    expires_at   INTEGER NOT NULL
) STRICT;

CREATE INDEX IF NOT EXISTS one_time_token_expires_at ON one_time_token (expires_at);

INSERT INTO oncemill_meta (name, value) VALUES ('version', 1), ('shards', 1), ('store_id', abs(random() / 2048));

ALTER TABLE dead_letter ADD COLUMN reason BLOB NOT NULL DEFAULT x'';

ALTER TABLE dead_letter ADD COLUMN split_bytes INTEGER;

CREATE TABLE IF NOT EXISTS dead_letter_part (
    letter_key BLOB NOT NULL,
    part       INTEGER NOT NULL,
    field      BLOB NOT NULL,
    content    BLOB NOT NULL,
    PRIMARY KEY (letter_key, part)
) STRICT;

ALTER TABLE effect_lease ADD COLUMN fingerprint BLOB;

INSERT INTO oncemill_meta (name, value) VALUES ('version_2', 2);

INSERT INTO idempotent_record (consumer, biz_type, biz_id, execute_time, message_id, topic, msg_partition, msg_offset, fingerprint, token, created_at)
VALUES (x'73746f636b', x'6f72646572', x'6170706c696564', 0, x'757569642d6170706c696564', x'6f7264657273', x'33', 7, x'7fcc8a45b5a6cec4384b2ee4a8acc646', 2615041694790217405, 1798560154015);

INSERT INTO outbox_message (topic, message_id, biz_id, biz_type, msg_key, metadata, payload, is_delayed, due_at, state, lease_token, attempts, last_error, created_at)
VALUES (x'6f7264657273', x'757569642d7061726b6564', x'7061726b6564', x'6f72646572', x'7061726b6564', x'7b2262697a4964223a227061726b6564222c2262697a54797065223a226f72646572222c226b6579223a227061726b6564222c226e6f7465223a22e8aea2e58d95227d', x'00ff7061726b6564', 0, 1798560154028, 2, 0, 1, x'746f6f206c61726765', 1798560154019);

INSERT INTO outbox_message (topic, message_id, biz_id, biz_type, msg_key, metadata, payload, is_delayed, due_at, state, lease_token, attempts, last_error, created_at)
VALUES (x'6f7264657273', x'757569642d70656e64696e67', x'70656e64696e67', x'6f72646572', x'70656e64696e67', x'5b5b2261325635222c22634756755a476c755a773d3d225d2c5b22596d6c3656486c775a513d3d222c2262334a6b5a58493d225d2c5b22626d39305a513d3d222c222f773d3d225d2c5b22596d6c365357513d222c22634756755a476c755a773d3d225d5d', x'00ff70656e64696e67', 0, 1798560154040, 0, 0, 0, NULL, 1798560154040);

INSERT INTO outbox_message (topic, message_id, biz_id, biz_type, msg_key, metadata, payload, is_delayed, due_at, state, lease_token, attempts, last_error, created_at)
VALUES (x'6f7264657273', x'757569642d64656c61796564', x'64656c61796564', x'6f72646572', x'64656c61796564', x'7b2262697a4964223a2264656c61796564222c2262697a54797065223a226f72646572222c226578656375746554696d65223a2237323538313138343030303030222c226b6579223a2264656c61796564222c226e6f7465223a22e8aea2e58d95227d', x'00ff64656c61796564', 1, 7258118400000, 0, 0, 0, NULL, 1798560154044);

INSERT INTO dead_letter (letter_key, consumer, biz_type, biz_id, execute_time, message_id, topic, metadata, payload, last_error, attempts, replaying, created_at, reason, split_bytes)
VALUES (x'6b97e0175e86fda30e97b7cf1347b806e0d2a3b1d7e33f065361589297018f76', x'73746f636b', x'6f72646572', x'64656164', 0, x'757569642d64656164', x'6f7264657273', x'7b2262697a4964223a2264656164222c2262697a54797065223a226f72646572222c226b6579223a2264656164222c226e6f7465223a22e8aea2e58d95227d', x'00ff64656164', x'6e6f20737563682070726f64756374', 1, 0, 1798560154018, x'6661696c6564', NULL);
