"""All that is kept in Redis: its keys, its Lua scripts, and one typed function for each script."""
