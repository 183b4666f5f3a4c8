CREATE TABLE IF NOT EXISTS {{.Prefix}}outbox_route (
    topic        BLOB NOT NULL,
    broker       BLOB NOT NULL,
    previous     BLOB NOT NULL,
    switched_at  INTEGER NOT NULL,
    moving_to    BLOB NOT NULL,
    pause_token  INTEGER NOT NULL,
    paused_until INTEGER NOT NULL,
    PRIMARY KEY (topic)
) STRICT;
