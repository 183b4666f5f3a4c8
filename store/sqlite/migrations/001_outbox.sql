CREATE TABLE IF NOT EXISTS {{.Prefix}}outbox_message (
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
CREATE INDEX IF NOT EXISTS {{.Prefix}}outbox_message_due ON {{.Prefix}}outbox_message (state, due_at, id);
CREATE INDEX IF NOT EXISTS {{.Prefix}}outbox_message_key ON {{.Prefix}}outbox_message (msg_key, is_delayed, id);
CREATE INDEX IF NOT EXISTS {{.Prefix}}outbox_message_held ON {{.Prefix}}outbox_message (state, msg_key, id) WHERE state = 1;
