SET @oncemill_lock_wait = @@SESSION.lock_wait_timeout, SESSION lock_wait_timeout = 2;
ALTER TABLE {{.Prefix}}effect_lease ADD COLUMN fingerprint VARBINARY(16);
ALTER TABLE {{.Prefix}}effect_lease ADD COLUMN first_key VARBINARY(32);
ALTER TABLE {{.Prefix}}effect_lease ADD COLUMN answer MEDIUMBLOB;
SET SESSION lock_wait_timeout = @oncemill_lock_wait;
