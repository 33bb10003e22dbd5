-- The field types that the plugin's schema uses. As in Kong, calling one adds attributes to it.
local function define(attributes)
  return setmetatable(attributes, { __call = function(self, more)
    for name, value in pairs(self) do
      if more[name] == nil then more[name] = value end
    end
    return more
  end })
end

return {
  header_name = define({ type = "string" }),
  host = define({ type = "string" }),
  path = define({ type = "string" }),
  port = define({ type = "integer" }),
  protocols_http = define({ type = "set" }),
}
