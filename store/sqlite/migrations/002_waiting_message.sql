CREATE TABLE IF NOT EXISTS {{.Prefix}}waiting_message (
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
CREATE INDEX IF NOT EXISTS {{.Prefix}}waiting_message_due ON {{.Prefix}}waiting_message (consumer, due_at);
CREATE INDEX IF NOT EXISTS {{.Prefix}}waiting_message_key ON {{.Prefix}}waiting_message (consumer, key_hash, place, id);
CREATE INDEX IF NOT EXISTS {{.Prefix}}waiting_message_lease ON {{.Prefix}}waiting_message (lease_token);
CREATE INDEX IF NOT EXISTS {{.Prefix}}waiting_message_biz_id ON {{.Prefix}}waiting_message (biz_id);
