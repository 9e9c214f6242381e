-- Take an offer back. Returns 1 if that makes the model unknown, as no other worker offers or serves it.
local owner, model, worker = ARGV[1], ARGV[2], ARGV[3]

local is_news = redis.call('HDEL', MODEL .. model, OFFER .. owner) == 1
local is_gone = count_others(offers_of(model), owner, function() return true end) + count_peers(model, worker) == 0
if is_gone and redis.call('ZREM', MODELS, model) == 1 then is_news = true end
if is_news then redis.call('PUBLISH', CATALOG, '') end
return is_gone and 1 or 0
