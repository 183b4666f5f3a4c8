package redislease

import "github.com/redis/go-redis/v9"

// Each key is a hash of holder, fence, held_until, done and fingerprint. The
// holder stays a string, because Lua's numbers have only 53 bits.
const preamble = `
local key, me, ttl, retention = KEYS[1], ARGV[1], tonumber(ARGV[2]), tonumber(ARGV[3])
local holder, fence, held_until, done = unpack(redis.call('HMGET', key, 'holder', 'fence', 'held_until', 'done'))
local time = redis.call('TIME')
local now = time[1] * 1000 + math.floor(time[2] / 1000)
local function extend()
	redis.call('HSET', key, 'held_until', now + ttl)
	redis.call('PEXPIRE', key, ttl + retention)
end
`

// acquire returns the fence, 0 for held, or for a done key its fingerprint as a
// string. The client sends a script again after a lost answer, so the holder may
// already be this one. The clock keeps fences rising after Redis has forgotten a
// key: in microseconds, which no sequence of runs can outpace.
var acquire = redis.NewScript(preamble + `
if done then return redis.call('HGET', key, 'fingerprint') or '' end
if holder ~= me then
	if holder and tonumber(held_until) > now then return 0 end
	fence = math.max((tonumber(fence) or 0) + 1, time[1] * 1000000 + time[2])
	redis.call('HSET', key, 'holder', me, 'fence', fence)
end
extend()
return tonumber(fence)
`)

var renew = redis.NewScript(preamble + `
if done or holder ~= me then return 0 end
extend()
return 1
`)

// finish also marks a key that Redis has forgotten, since its effect is made
// and nobody else is at it.
var finish = redis.NewScript(preamble + `
if holder and holder ~= me then return 0 end
redis.call('HSET', key, 'holder', me, 'done', 1, 'fingerprint', ARGV[4])
redis.call('PEXPIRE', key, retention)
return 1
`)

var release = redis.NewScript(preamble + `
if done or holder ~= me then return 0 end
redis.call('HSET', key, 'holder', 0, 'held_until', 0)
return 1
`)
