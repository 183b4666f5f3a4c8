{{range .Records -}}
CREATE TABLE IF NOT EXISTS {{.Name}} (
    consumer      bytea NOT NULL,
    biz_type      bytea NOT NULL,
    biz_id        bytea NOT NULL,
    execute_time  bigint NOT NULL,
    message_id    bytea NOT NULL,
    topic         bytea NOT NULL,
    msg_partition bytea NOT NULL,
    msg_offset    bigint NOT NULL,
    fingerprint   bytea NOT NULL,
    token         bigint NOT NULL,
    created_at    timestamptz NOT NULL DEFAULT statement_timestamp(),
    CONSTRAINT {{.KeyName}} PRIMARY KEY (consumer, biz_type, biz_id, execute_time)
);
CREATE INDEX IF NOT EXISTS {{.Name}}_created ON {{.Name}} (created_at);

{{end -}}
CREATE TABLE IF NOT EXISTS {{.Prefix}}idempotent_record_archive (
    consumer      bytea NOT NULL,
    biz_type      bytea NOT NULL,
    biz_id        bytea NOT NULL,
    execute_time  bigint NOT NULL,
    message_id    bytea NOT NULL,
    topic         bytea NOT NULL,
    msg_partition bytea NOT NULL,
    msg_offset    bigint NOT NULL,
    fingerprint   bytea NOT NULL,
    token         bigint NOT NULL,
    created_at    timestamptz NOT NULL DEFAULT statement_timestamp(),
    PRIMARY KEY (biz_id, consumer, biz_type, execute_time, token)
);
