ALTER TABLE {{.Prefix}}effect_lease ADD COLUMN fingerprint BLOB;
