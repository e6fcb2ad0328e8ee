-- Add one process's batch to the totals, as usage.UsageTotals.add does.
-- KEYS: when counting began, the keys' names by last use, the process's last batch, and then a hash
-- for each row. A row's ARGV: its key's name, its model, when its hash expires, and its counts.
local number, idle_s = tonumber(ARGV[1]), tonumber(ARGV[2])
local max_models, other_models = tonumber(ARGV[3]), ARGV[4]
local columns, now = 6, tonumber(redis.call('TIME')[1])

redis.call('SETNX', KEYS[1], now)
-- A batch that timed out is sent again, though it may have been added.
if number <= tonumber(redis.call('GET', KEYS[3]) or 0) then return 1 end
redis.call('SET', KEYS[3], number, 'EX', 86400)

for row = 4, #KEYS do
  local hash, at = KEYS[row], 5 + (row - 4) * (3 + columns)
  local model = ARGV[at + 1]
  local is_new = redis.call('HEXISTS', hash, '0:' .. model) == 0
  if is_new and redis.call('HLEN', hash) >= max_models * columns then model = other_models end
  for column = 0, columns - 1 do
    redis.call('HINCRBY', hash, column .. ':' .. model, ARGV[at + 3 + column])
  end
  redis.call('EXPIREAT', hash, ARGV[at + 2])
  redis.call('ZADD', KEYS[2], now, ARGV[at])
end
redis.call('ZREMRANGEBYSCORE', KEYS[2], '-inf', now - idle_s)
return 1
