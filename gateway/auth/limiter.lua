-- Apply a charge as rates.apply_charge does, for all gateways at once and on Redis's own clock.
-- KEYS: the buckets' debts, and the leases by when they expire.
local lease, ends, lease_s = ARGV[1], ARGV[2] == '1', tonumber(ARGV[3])
local requests_cost, tokens_cost = tonumber(ARGV[4]), tonumber(ARGV[5])
local needs, slots = tonumber(ARGV[6]), tonumber(ARGV[7])
local clock = redis.call('TIME')
local now, most = clock[1] + clock[2] / 1e6, 60 + 1e-6

-- Debts are kept with their time, since a sum of the two would round small costs away.
local kept = redis.call('HMGET', KEYS[1], 'at', 'requests', 'tokens')
-- A Redis that has restarted starts from the caller's copy of them.
local requests, tokens = tonumber(ARGV[8]), tonumber(ARGV[9])
if kept[1] then
  local passed = math.max(0, now - kept[1])
  requests, tokens = math.max(0, kept[2] - passed), math.max(0, kept[3] - passed)
end

redis.call('ZREMRANGEBYSCORE', KEYS[2], '-inf', now)
if ends then redis.call('ZREM', KEYS[2], lease) end

local refused_by = ''
if slots > 0 and redis.call('ZCARD', KEYS[2]) >= slots then
  refused_by = 'max_concurrent'
elseif requests_cost > 0 and requests + requests_cost > most then
  refused_by = 'requests_per_minute'
elseif needs > 0 and tokens + needs > most then
  refused_by = 'tokens_per_minute'
else
  requests, tokens = requests + requests_cost, math.max(0, tokens + tokens_cost)
  if slots > 0 then
    redis.call('ZADD', KEYS[2], now + lease_s, lease)
    redis.call('EXPIRE', KEYS[2], math.ceil(lease_s))
  end
end
redis.call('HSET', KEYS[1], 'at', now, 'requests', requests, 'tokens', tokens)
redis.call('EXPIRE', KEYS[1], math.ceil(math.max(requests, tokens)) + 60)
return {tostring(requests), tostring(tokens), refused_by}
