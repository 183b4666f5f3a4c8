CREATE TABLE IF NOT EXISTS {{.Prefix}}outbox_route (
    topic        VARBINARY(255) NOT NULL,
    broker       VARBINARY(64) NOT NULL,
    previous     VARBINARY(64) NOT NULL,
    switched_at  BIGINT NOT NULL,
    moving_to    VARBINARY(64) NOT NULL,
    pause_token  BIGINT NOT NULL,
    paused_until BIGINT NOT NULL,
    PRIMARY KEY (topic)
) ENGINE=InnoDB DEFAULT CHARSET=utf8mb4;
