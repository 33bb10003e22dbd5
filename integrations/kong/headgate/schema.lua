local typedefs = require("kong.db.schema.typedefs")

return {
  name = "headgate",
  fields = {
    { protocols = typedefs.protocols_http },
    { config = {
      type = "record",
      fields = {
        { host = typedefs.host({ required = true, default = "127.0.0.1" }) },
        { port = typedefs.port({ required = true, default = 7429 }) },
        { tls = { type = "boolean", required = true, default = false } },
        { token = { type = "string", referenceable = true, encrypted = true } },
        { timeout_ms = {
          type = "integer", required = true, default = 3000, between = { 1, 3600000 },
        } },
        { on_failure = {
          type = "string", required = true, default = "allow", one_of = { "allow", "deny" },
        } },
        { key_header = typedefs.header_name({ required = true, default = "X-API-Key" }) },
        { ip_header = typedefs.header_name({ required = true, default = "X-Forwarded-For" }) },
        { user_field = {
          type = "string", required = true, default = "username",
          one_of = { "username", "custom_id", "id" },
        } },
        { status_path = typedefs.path },
      },
    } },
  },
}
