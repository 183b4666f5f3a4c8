{{range .Records -}}
CREATE TABLE IF NOT EXISTS {{.Name}} (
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
    CONSTRAINT {{.KeyName}} PRIMARY KEY (consumer, biz_type, biz_id, execute_time)
) STRICT, WITHOUT ROWID;
CREATE INDEX IF NOT EXISTS {{.Name}}_created ON {{.Name}} (created_at);

{{end -}}
CREATE TABLE IF NOT EXISTS {{.Prefix}}idempotent_record_archive (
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
CREATE INDEX IF NOT EXISTS {{.Prefix}}idempotent_record_archive_biz_id ON {{.Prefix}}idempotent_record_archive (biz_id);
