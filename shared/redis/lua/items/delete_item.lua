write_even_if_full()
keep_item(ARGV[1], 0)
