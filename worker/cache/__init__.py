"""Where prompt state goes when it leaves the KV pool: host RAM, then a directory."""
