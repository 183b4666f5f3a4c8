CREATE TABLE IF NOT EXISTS {{.Prefix}}effect_lease (
    entry_key    bytea NOT NULL PRIMARY KEY,
    consumer     bytea NOT NULL,
    biz_type     bytea NOT NULL,
    biz_id       bytea NOT NULL,
    execute_time bigint NOT NULL,
    holder       bigint NOT NULL,
    fence        bigint NOT NULL,
    done         bigint NOT NULL,
    held_until   timestamptz NOT NULL,
    expires_at   timestamptz NOT NULL
);
CREATE INDEX IF NOT EXISTS {{.Prefix}}effect_lease_expires_at ON {{.Prefix}}effect_lease (expires_at);
