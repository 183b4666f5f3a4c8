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

CREATE TABLE IF NOT EXISTS consumer (
    name         BLOB NOT NULL PRIMARY KEY,
    handler      BLOB NOT NULL,
    topic        BLOB NOT NULL,
    group_name   BLOB NOT NULL,
    service      BLOB NOT NULL,
    state        BLOB NOT NULL,
    merged_into  BLOB NOT NULL,
    intake       INTEGER NOT NULL,
    build        INTEGER NOT NULL,
    dropped_in   INTEGER NOT NULL,
    slowed_until INTEGER NOT NULL,
    created_at   INTEGER NOT NULL,
    alive_at     INTEGER NOT NULL,
    alive_until  INTEGER NOT NULL,
    applied_at   INTEGER NOT NULL,
    keying       INTEGER NOT NULL DEFAULT 0,
    marks_last   INTEGER NOT NULL DEFAULT 0,
    began_at     INTEGER NOT NULL DEFAULT 0
) STRICT;

ALTER TABLE dead_letter ADD COLUMN reason BLOB NOT NULL DEFAULT x'';

ALTER TABLE dead_letter ADD COLUMN split_bytes INTEGER;

ALTER TABLE dead_letter ADD COLUMN delivery BLOB;

CREATE TABLE IF NOT EXISTS dead_letter_part (
    letter_key BLOB NOT NULL,
    part       INTEGER NOT NULL,
    field      BLOB NOT NULL,
    content    BLOB NOT NULL,
    PRIMARY KEY (letter_key, part)
) STRICT;

CREATE TABLE IF NOT EXISTS oncemill_history (
    id           INTEGER PRIMARY KEY AUTOINCREMENT,
    happened_at  INTEGER NOT NULL,
    kind         BLOB NOT NULL,
    consumer     BLOB NOT NULL,
    topic        BLOB NOT NULL,
    biz_type     BLOB NOT NULL,
    biz_id       BLOB NOT NULL,
    execute_time INTEGER NOT NULL,
    actor        BLOB NOT NULL,
    detail       BLOB NOT NULL,
    attempts     INTEGER NOT NULL,
    class        INTEGER NOT NULL
) STRICT;

CREATE INDEX IF NOT EXISTS oncemill_history_biz_id ON oncemill_history (biz_id, consumer);

CREATE INDEX IF NOT EXISTS oncemill_history_time ON oncemill_history (happened_at);

CREATE INDEX IF NOT EXISTS oncemill_history_class ON oncemill_history (class, id);

ALTER TABLE effect_lease ADD COLUMN fingerprint BLOB;

ALTER TABLE effect_lease ADD COLUMN first_key BLOB;

ALTER TABLE effect_lease ADD COLUMN answer BLOB;

CREATE INDEX IF NOT EXISTS effect_lease_biz_id ON effect_lease (biz_id);

CREATE INDEX IF NOT EXISTS outbox_message_timer ON outbox_message (is_delayed, biz_id, topic) WHERE is_delayed = 1;

ALTER TABLE outbox_message ADD COLUMN parent INTEGER;

CREATE INDEX IF NOT EXISTS outbox_message_parent ON outbox_message (parent) WHERE parent IS NOT NULL;

CREATE TABLE IF NOT EXISTS process_run (
    token    INTEGER NOT NULL PRIMARY KEY,
    service  BLOB NOT NULL,
    alive_at INTEGER NOT NULL,
    running  BLOB NOT NULL
) STRICT;

CREATE TABLE IF NOT EXISTS outbox_route (
    topic        BLOB NOT NULL,
    broker       BLOB NOT NULL,
    previous     BLOB NOT NULL,
    switched_at  INTEGER NOT NULL,
    moving_to    BLOB NOT NULL,
    pause_token  INTEGER NOT NULL,
    paused_until INTEGER NOT NULL,
    PRIMARY KEY (topic)
) STRICT;

CREATE TABLE IF NOT EXISTS outbox_sent (
    id         INTEGER PRIMARY KEY AUTOINCREMENT,
    topic      BLOB NOT NULL,
    message_id BLOB NOT NULL,
    biz_id     BLOB NOT NULL,
    biz_type   BLOB NOT NULL,
    msg_key    BLOB NOT NULL,
    metadata   BLOB NOT NULL,
    payload    BLOB NOT NULL,
    content    INTEGER NOT NULL,
    size_bytes INTEGER NOT NULL,
    broker     BLOB NOT NULL,
    written_at INTEGER NOT NULL,
    sent_at    INTEGER NOT NULL,
    parent     INTEGER
) STRICT;

CREATE INDEX IF NOT EXISTS outbox_sent_topic ON outbox_sent (topic, sent_at, id);

CREATE INDEX IF NOT EXISTS outbox_sent_biz_id ON outbox_sent (biz_id);

CREATE INDEX IF NOT EXISTS outbox_sent_parent ON outbox_sent (parent) WHERE parent IS NOT NULL;

CREATE TABLE IF NOT EXISTS outbox_sent_total (
    log           INT NOT NULL,
    counted_to    INTEGER NOT NULL,
    trimmed_to    INTEGER NOT NULL,
    size_bytes    INTEGER NOT NULL,
    complete_from INTEGER NOT NULL,
    PRIMARY KEY (log)
) STRICT;

CREATE TABLE IF NOT EXISTS outbox_reconciliation (
    topic         BLOB NOT NULL,
    consumer      BLOB NOT NULL,
    service       BLOB NOT NULL,
    checked_at    INTEGER NOT NULL,
    span_from     INTEGER NOT NULL,
    span_to       INTEGER NOT NULL,
    sent          INTEGER NOT NULL,
    applied       INTEGER NOT NULL,
    missing       INTEGER NOT NULL,
    missing_since INTEGER NOT NULL,
    missing_until INTEGER NOT NULL DEFAULT 0,
    keying        INTEGER NOT NULL DEFAULT 0,
    claimed_at    INTEGER NOT NULL DEFAULT 0,
    PRIMARY KEY (topic, consumer, service)
) STRICT;

CREATE TABLE IF NOT EXISTS waiting_message (
    id           INTEGER PRIMARY KEY AUTOINCREMENT,
    letter_key   BLOB NOT NULL,
    letter_id    INTEGER NOT NULL,
    consumer     BLOB NOT NULL,
    biz_type     BLOB NOT NULL,
    biz_id       BLOB NOT NULL,
    execute_time INTEGER NOT NULL,
    key_hash     INTEGER NOT NULL,
    place        INTEGER NOT NULL,
    due_at       INTEGER NOT NULL,
    retry_at     INTEGER NOT NULL,
    lease_token  INTEGER NOT NULL,
    attempts     INTEGER NOT NULL,
    failures     INTEGER NOT NULL,
    last_error   BLOB NOT NULL,
    topic        BLOB NOT NULL,
    message_id   BLOB NOT NULL,
    metadata     BLOB NOT NULL,
    payload      BLOB NOT NULL,
    delivery     BLOB NOT NULL,
    split_bytes  INTEGER,
    created_at   INTEGER NOT NULL DEFAULT (CAST(round((julianday('now') - 2440587.5) * 86400000) AS INTEGER)),
    UNIQUE (letter_key, letter_id, key_hash)
) STRICT;

CREATE INDEX IF NOT EXISTS waiting_message_due ON waiting_message (consumer, due_at);

CREATE INDEX IF NOT EXISTS waiting_message_key ON waiting_message (consumer, key_hash, place, id);

CREATE INDEX IF NOT EXISTS waiting_message_lease ON waiting_message (lease_token);

CREATE INDEX IF NOT EXISTS waiting_message_biz_id ON waiting_message (biz_id);

INSERT INTO oncemill_meta (name, value) VALUES ('version_2', 2), ('created_as', 2);

INSERT INTO idempotent_record (consumer, biz_type, biz_id, execute_time, message_id, topic, msg_partition, msg_offset, fingerprint, token, created_at)
VALUES (x'73746f636b', x'6f72646572', x'6170706c696564', 0, x'757569642d6170706c696564', x'6f7264657273', x'33', 7, x'7fcc8a45b5a6cec4384b2ee4a8acc646', 3500650635253145863, 1798691782603);

INSERT INTO outbox_message (topic, message_id, biz_id, biz_type, msg_key, metadata, payload, is_delayed, due_at, state, lease_token, attempts, last_error, created_at, parent)
VALUES (x'6f7264657273', x'757569642d7061726b6564', x'7061726b6564', x'6f72646572', x'7061726b6564', x'7b2262697a4964223a227061726b6564222c2262697a54797065223a226f72646572222c226b6579223a227061726b6564222c226e6f7465223a22e8aea2e58d95227d', x'00ff7061726b6564', 0, 1798691783480, 2, 0, 1, x'746f6f206c61726765', 1798691783475, NULL);

INSERT INTO outbox_message (topic, message_id, biz_id, biz_type, msg_key, metadata, payload, is_delayed, due_at, state, lease_token, attempts, last_error, created_at, parent)
VALUES (x'6f7264657273', x'757569642d70656e64696e67', x'70656e64696e67', x'6f72646572', x'70656e64696e67', x'5b5b22596d6c3656486c775a513d3d222c2262334a6b5a58493d225d2c5b22626d39305a513d3d222c222f773d3d225d2c5b22596d6c365357513d222c22634756755a476c755a773d3d225d2c5b2261325635222c22634756755a476c755a773d3d225d5d', x'00ff70656e64696e67', 0, 1798691783492, 0, 0, 0, NULL, 1798691783492, NULL);

INSERT INTO outbox_message (topic, message_id, biz_id, biz_type, msg_key, metadata, payload, is_delayed, due_at, state, lease_token, attempts, last_error, created_at, parent)
VALUES (x'6f7264657273', x'757569642d64656c61796564', x'64656c61796564', x'6f72646572', x'64656c61796564', x'7b2262697a4964223a2264656c61796564222c2262697a54797065223a226f72646572222c226578656375746554696d65223a2237323538313138343030303030222c226b6579223a2264656c61796564222c226e6f7465223a22e8aea2e58d95227d', x'00ff64656c61796564', 1, 7258118400000, 0, 0, 0, NULL, 1798691783493, NULL);

INSERT INTO dead_letter (letter_key, consumer, biz_type, biz_id, execute_time, message_id, topic, metadata, payload, last_error, attempts, replaying, created_at, reason, split_bytes, delivery)
VALUES (x'6b97e0175e86fda30e97b7cf1347b806e0d2a3b1d7e33f065361589297018f76', x'73746f636b', x'6f72646572', x'64656164', 0, x'757569642d64656164', x'6f7264657273', x'7b2262697a4964223a2264656164222c2262697a54797065223a226f72646572222c226b6579223a2264656164222c226e6f7465223a22e8aea2e58d95227d', x'00ff64656164', x'6e6f20737563682070726f64756374', 1, 0, 1798691782605, x'6661696c6564', NULL, x'7b22746f706963223a2262334a6b5a584a7a222c22706172746974696f6e223a224d773d3d222c226f6666736574223a377d');

INSERT INTO waiting_message (letter_key, letter_id, consumer, biz_type, biz_id, execute_time, key_hash, place, due_at, retry_at, lease_token, attempts, failures, last_error, topic, message_id, metadata, payload, delivery, split_bytes, created_at)
VALUES (x'0a5f3f80a59c22c98d8005c27fcc75fe79e9a4bd667e2ecea0160a779be16ee6', 0, x'73746f636b', x'6f72646572', x'77616974696e67', 0, 4640908786818019110, 4611686018427387904, 1798691784156, 1798691784156, 0, 4, 4, x'7374696c6c2062726f6b656e', x'6f7264657273', x'757569642d77616974696e67', x'7b2262697a4964223a2277616974696e67222c2262697a54797065223a226f72646572222c226b6579223a2277616974696e67222c226e6f7465223a22e8aea2e58d95227d', x'00ff77616974696e67', x'7b22746f706963223a2262334a6b5a584a7a222c226f6666736574223a302c22636f756e74223a312c227365636f6e6473223a313739383639313738322c226e616e6f73223a3630363237323238397d', NULL, 1798691783470);

INSERT INTO consumer (name, handler, topic, group_name, service, state, merged_into, intake, build, dropped_in, slowed_until, created_at, alive_at, alive_until, applied_at, keying, marks_last, began_at)
VALUES (x'73746f636b', x'73746f636b', x'6f7264657273', x'73746f636b', x'6769746875622e636f6d2f6f6e63656d696c6c2f6f6e63656d696c6c2f696e7465726e616c2f746573746b69742f72656c656173652e74657374', x'616374697665', x'', 2, 115370697437414727, 0, 0, 1798691782601, 1798691782621, 1798691783473, 0, 0, 0, 0);

INSERT INTO outbox_sent (topic, message_id, biz_id, biz_type, msg_key, metadata, payload, content, size_bytes, broker, written_at, sent_at, parent)
VALUES (x'6f7264657273', x'757569642d73656e74', x'73656e74', x'6f72646572', x'73656e74', x'7b2262697a4964223a2273656e74222c2262697a54797065223a226f72646572222c226b6579223a2273656e74222c226e6f7465223a22e8aea2e58d95227d', x'00ff73656e74', 0, 290, x'64656661756c74', 1798691783474, 1798691783479, NULL);

INSERT INTO outbox_sent_total (log, counted_to, trimmed_to, size_bytes, complete_from)
VALUES (1, 0, 0, 0, 1798691783476);

INSERT INTO outbox_route (topic, broker, previous, switched_at, moving_to, pause_token, paused_until)
VALUES (x'6f7264657273', x'64656661756c74', x'', 0, x'', 0, 0);

INSERT INTO oncemill_history (happened_at, kind, consumer, topic, biz_type, biz_id, execute_time, actor, detail, attempts, class)
VALUES (1798691782605, x'7061726b6564', x'73746f636b', x'6f7264657273', x'6f72646572', x'64656164', 0, x'', x'6e6f20737563682070726f64756374', 1, 0);

INSERT INTO oncemill_history (happened_at, kind, consumer, topic, biz_type, biz_id, execute_time, actor, detail, attempts, class)
VALUES (1798691783472, x'6661696c6564', x'73746f636b', x'6f7264657273', x'6f72646572', x'77616974696e67', 0, x'', x'7374696c6c2062726f6b656e', 4, 0);
