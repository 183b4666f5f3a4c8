CREATE TABLE IF NOT EXISTS {{.Prefix}}consumer (
    name         bytea NOT NULL PRIMARY KEY,
    handler      bytea NOT NULL,
    topic        bytea NOT NULL,
    group_name   bytea NOT NULL,
    service      bytea NOT NULL,
    state        bytea NOT NULL,
    merged_into  bytea NOT NULL,
    intake       bigint NOT NULL,
    build        bigint NOT NULL,
    dropped_in   bigint NOT NULL,
    slowed_until bigint NOT NULL,
    created_at   bigint NOT NULL,
    alive_at     bigint NOT NULL,
    alive_until  bigint NOT NULL,
    applied_at   bigint NOT NULL
);
