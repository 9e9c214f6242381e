-- Try every command that scripts and arq use, on every kind of key, and a channel.
-- Returns {the command, its key or channel, the error} for the first that is refused, or nil.
local key, job, tries = PROBE, JOB .. 'probe', TRIES .. 'probe'

-- A write that frees memory comes first, so that a Redis which is full still passes.
local COMMANDS = {
  {'DEL', key}, {'DEL', job}, {'DEL', tries}, {'PUBLISH', PROBE, ''},
  {'SET', tries, 0}, {'INCRBY', tries, 1}, {'DECR', tries}, {'GET', tries}, {'STRLEN', tries}, {'EXISTS', tries},
  {'EXPIRE', tries, 1}, {'PEXPIRE', tries, 1000}, {'PTTL', tries}, {'PERSIST', tries},
  {'RENAME', tries, job}, {'UNLINK', job},
  {'HSET', key, 'a', 0}, {'HSETNX', key, 'a', 0}, {'HINCRBY', key, 'a', 1}, {'HGET', key, 'a'}, {'HMGET', key, 'a'},
  {'HEXISTS', key, 'a'}, {'HSTRLEN', key, 'a'}, {'HKEYS', key}, {'HLEN', key}, {'HSCAN', key, 0},
  {'HGETALL', key}, {'HDEL', key, 'a'},
  {'ZADD', key, 0, 'a'}, {'ZCARD', key}, {'ZCOUNT', key, 0, 0}, {'ZSCORE', key, 'a'}, {'ZRANGE', key, 0, 0},
  {'ZRANGEBYSCORE', key, 0, 0}, {'ZRANGEBYLEX', key, '-', '+'}, {'ZREVRANGEBYLEX', key, '+', '-'},
  {'ZREMRANGEBYSCORE', key, 1, 1}, {'ZREM', key, 'a'},
  {'XADD', key, '1-0', 'a', ''}, {'XLEN', key}, {'XRANGE', key, '-', '+'}, {'XREVRANGE', key, '+', '-'},
}

local refusal = false
for _, command in ipairs(COMMANDS) do
  local reply = redis.pcall(unpack(command))
  if type(reply) == 'table' and reply.err then
    refusal = {command[1], command[2], reply.err}
    break
  end
end
for _, used in ipairs({key, job, tries}) do redis.pcall('DEL', used) end
return refusal
