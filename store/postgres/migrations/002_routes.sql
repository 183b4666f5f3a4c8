CREATE TABLE IF NOT EXISTS {{.Prefix}}outbox_route (
    topic        bytea NOT NULL,
    broker       bytea NOT NULL,
    previous     bytea NOT NULL,
    switched_at  bigint NOT NULL,
    moving_to    bytea NOT NULL,
    pause_token  bigint NOT NULL,
    paused_until bigint NOT NULL,
    PRIMARY KEY (topic)
);
