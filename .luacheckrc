std = "ngx_lua"
max_line_length = 100
self = false

files["integrations/haproxy"] = { std = "lua53", read_globals = { "core" }, max_line_length = 110 }
files["integrations/kong"] = { globals = { "kong" } }
files["tests/integration/kong_stand_in"] = { globals = { "kong" } }
files["**/*.rockspec"] = { std = "rockspec" }
