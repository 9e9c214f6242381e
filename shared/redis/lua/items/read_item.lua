-- Returns {version, record, cancelling_at}, or nil.
return is_listed(ARGV[1]) and describe_item(ARGV[1])
