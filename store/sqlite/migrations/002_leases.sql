ALTER TABLE {{.Prefix}}effect_lease ADD COLUMN fingerprint BLOB;
ALTER TABLE {{.Prefix}}effect_lease ADD COLUMN first_key BLOB;
ALTER TABLE {{.Prefix}}effect_lease ADD COLUMN answer BLOB;
