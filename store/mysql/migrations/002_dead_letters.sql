SET @oncemill_lock_wait = @@SESSION.lock_wait_timeout, SESSION lock_wait_timeout = 2;
ALTER TABLE {{.Prefix}}dead_letter ADD COLUMN reason VARBINARY(32) NOT NULL DEFAULT x'';
ALTER TABLE {{.Prefix}}dead_letter ADD COLUMN split_bytes BIGINT;
ALTER TABLE {{.Prefix}}dead_letter ADD COLUMN delivery LONGBLOB;
SET SESSION lock_wait_timeout = @oncemill_lock_wait;
CREATE TABLE IF NOT EXISTS {{.Prefix}}dead_letter_part (
    letter_key VARBINARY(32) NOT NULL,
    part       BIGINT NOT NULL,
    field      VARBINARY(16) NOT NULL,
    content    LONGBLOB NOT NULL,
    PRIMARY KEY (letter_key, part)
) ENGINE=InnoDB DEFAULT CHARSET=utf8mb4;
