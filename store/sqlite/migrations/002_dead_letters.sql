ALTER TABLE {{.Prefix}}dead_letter ADD COLUMN reason BLOB NOT NULL DEFAULT x'';
ALTER TABLE {{.Prefix}}dead_letter ADD COLUMN split_bytes INTEGER;
ALTER TABLE {{.Prefix}}dead_letter ADD COLUMN delivery BLOB;
CREATE TABLE IF NOT EXISTS {{.Prefix}}dead_letter_part (
    letter_key BLOB NOT NULL,
    part       INTEGER NOT NULL,
    field      BLOB NOT NULL,
    content    BLOB NOT NULL,
    PRIMARY KEY (letter_key, part)
) STRICT;
