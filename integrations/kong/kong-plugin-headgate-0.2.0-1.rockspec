-- For `luarocks make`, from the root of the checkout.
package = "kong-plugin-headgate"
version = "0.2.0-1"
source = { url = "file://." }
description = {
  summary = "A Kong plugin for the headgate rate limiter",
  license = "MIT",
}
dependencies = { "lua >= 5.1" }
build = {
  type = "builtin",
  modules = {
    ["kong.plugins.headgate.handler"] = "integrations/kong/headgate/handler.lua",
    ["kong.plugins.headgate.schema"] = "integrations/kong/headgate/schema.lua",
    ["headgate.limiter"] = "integrations/lua/headgate/limiter.lua",
    ["headgate.transport"] = "integrations/lua/headgate/transport.lua",
  },
  copy_directories = {},
}
