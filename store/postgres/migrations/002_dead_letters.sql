SET LOCAL lock_timeout = '2s';
ALTER TABLE {{.Prefix}}dead_letter ADD COLUMN reason bytea NOT NULL DEFAULT '';
ALTER TABLE {{.Prefix}}dead_letter ADD COLUMN split_bytes bigint;
ALTER TABLE {{.Prefix}}dead_letter ADD COLUMN delivery bytea;
CREATE TABLE IF NOT EXISTS {{.Prefix}}dead_letter_part (
    letter_key bytea NOT NULL,
    part       bigint NOT NULL,
    field      bytea NOT NULL,
    content    bytea NOT NULL,
    PRIMARY KEY (letter_key, part)
);
