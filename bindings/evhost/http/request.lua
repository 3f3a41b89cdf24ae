-- Checks a script's request, and puts it in the form that evhost.curl takes.
local internal = require "evhost.internal"
local json = require "evhost.json"
local options = require "evhost.options"

local DEFAULT_TIMEOUT = 30
local DEFAULT_LIMIT = 256 << 20

local OPTIONS = {
  url = "string",
  method = "string",
  headers = "table",
  query = "table",
  body = "string|table",
  json = "table|string|number|boolean|userdata",
  form = "table",
  output = "table",
  timeout = "number|string",
  limit = "number",
  redirects = "number",
  check = "boolean",
  ca_file = "string",
  proxy = "string|boolean",
  unix_socket = "string",
}

local TOKEN = "^[A-Za-z0-9!#$%%&'*+.^_`|~-]+$"
local EXPECTS_BODY = { POST = true, PUT = true, PATCH = true }
-- A wrong one would make the server read part of the body as the next request.
local FRAMING = { ["content-length"] = true, ["transfer-encoding"] = true }

---@class evhost.http.Plan
---@field url string
---@field method string
---@field fields {name: string, line: string}[] the script's headers, with names in lower case
---@field headers string[] the lines to send
---@field content_type string?
---@field body string?
---@field body_file string?
---@field output_file string?
---@field timeout number
---@field silence number? how long nothing may move
---@field memory_limit number
---@field file_limit number
---@field redirects number
---@field check boolean
---@field ca_file string?
---@field unix_socket string?
---@field proxy string?
---@field user string?
---@field password string?

---@param format string
---@param ... any
local function refuse(format, ...)
  error(format:format(...), 0)
end

---Calls `visit` for each value of each name, in the order of the names.
---@param option string
---@param map table
---@param visit fun(name: string, value: string)
local function each_field(option, map, visit)
  local names = {}
  for name in pairs(map) do
    if type(name) ~= "string" then
      refuse("option '%s' must map names to values, but has a %s as a key", option, type(name))
    end
    names[#names + 1] = name
  end
  table.sort(names)
  for _, name in ipairs(names) do
    local given = map[name]
    local is_list = type(given) == "table" and (given[1] ~= nil or next(given) == nil)
    for _, value in ipairs(is_list and given or { given }) do
      local kind = type(value)
      if kind ~= "string" and kind ~= "number" and kind ~= "boolean" then
        refuse("%s[%q] must be text, a number or a list of them, got %s", option, name, kind)
      end
      visit(name, tostring(value))
    end
  end
end

---@param text string
---@return string
local function escape(text)
  return (
    text:gsub("[^A-Za-z0-9._~-]", function(character)
      return ("%%%02X"):format(character:byte())
    end)
  )
end

---@param option string
---@param map table
---@return string
local function url_encode(option, map)
  local encoded = {}
  each_field(option, map, function(name, value)
    encoded[#encoded + 1] = escape(name) .. "=" .. escape(value)
  end)
  return table.concat(encoded, "&")
end

---@param url string
---@param query table?
---@return string
local function add_query(url, query)
  local encoded = query and url_encode("query", query) or ""
  if encoded == "" then
    return url
  end
  local base, fragment = url:match "^([^#]*)(.*)"
  return base .. (base:find("?", 1, true) and "&" or "?") .. encoded .. fragment
end

---No message shows a value, which may be a secret.
---@param headers table
---@return {name: string, line: string}[]
local function read_headers(headers)
  local fields = {}
  each_field("headers", headers, function(name, value)
    if not name:find(TOKEN) then
      refuse("header name %q has a character that HTTP forbids", name:match "^[^:]*:?")
    elseif value:find "[\0-\8\10-\31\127]" then
      refuse("header '%s' has a line break or another control character", name)
    elseif not FRAMING[name:lower()] then
      -- To libcurl, "Name:" means to send none, and "Name;" an empty one.
      local line = value:find "%S" and name .. ": " .. value or name .. ";"
      fields[#fields + 1] = { name = name:lower(), line = line }
    end
  end)
  return fields
end

---@param option string
---@param text string?
---@return string?
local function c_string(option, text)
  if text and (text == "" or text:find("\0", 1, true)) then
    refuse("option '%s' must not be empty or hold a zero byte", option)
  end
  return text
end

---@param option string
---@param given table
---@return string?
local function file_path(option, given)
  if type(given.file) ~= "string" or options.problem(given, { file = "string" }) then
    refuse("a table for option '%s' must be { file = path }", option)
  end
  return c_string(option, given.file)
end

---@param plan evhost.http.Plan
---@param given table
local function read_body(plan, given)
  local body, form = given.body, given.form
  if (body and form) or (given.json ~= nil and (body or form)) then
    refuse "give only one of the options 'body', 'json' and 'form'"
  elseif given.json ~= nil then
    local is_encoded, text = pcall(json.encode, given.json) -- or its error would name this line
    plan.body, plan.content_type = is_encoded and text or error(text, 0), "application/json"
  elseif form then
    plan.body, plan.content_type = url_encode("form", form), "application/x-www-form-urlencoded"
  elseif type(body) == "table" then
    plan.body_file, plan.content_type = file_path("body", body), "application/octet-stream"
  elseif body then
    plan.body, plan.content_type = body, "application/octet-stream"
  end
end

---@param plan evhost.http.Plan
---@param method string?
local function read_method(plan, method)
  if method and not method:find(TOKEN) then
    refuse("option 'method' must be one word, got %q", method)
  end
  plan.method = method and method:upper() or plan.content_type and "POST" or "GET"
  if plan.method == "HEAD" and (plan.content_type or plan.output_file) then
    refuse "a HEAD request has no body and no output"
  elseif EXPECTS_BODY[plan.method] and not plan.content_type then
    plan.body = ""
  end
end

---@param plan evhost.http.Plan
---@param timeout number|string|nil
local function read_timeout(plan, timeout)
  if timeout then
    local seconds, problem = internal.duration(timeout)
    plan.timeout = seconds or error("option 'timeout': " .. problem, 0)
  elseif plan.body_file or plan.output_file then
    plan.timeout, plan.silence = math.huge, DEFAULT_TIMEOUT
  end
end

---@param option string
---@param count number?
---@return number?
local function read_count(option, count)
  if count and (count < 0 or count ~= count) then
    refuse("option '%s' must be 0 or more, got %s", option, count)
  end
  return count
end

---@param proxy string|boolean|nil
---@return string?
local function read_proxy(proxy)
  if proxy == true then
    refuse "option 'proxy' must be a URL or false"
  end
  return proxy == false and "" or c_string("proxy", proxy --[[@as string?]])
end

---Raises, with no position, at a mistake.
---@param given any
---@return evhost.http.Plan
return function(given)
  local problem = options.problem(given, OPTIONS)
  if problem or not given.url then
    refuse("%s", problem or "option 'url' is required")
  end
  local limit = read_count("limit", given.limit)
  local bundle = os.getenv "SSL_CERT_FILE"
  ---@type evhost.http.Plan
  local plan = {
    url = add_query(given.url:match "^%s*(.*%S)" or "", given.query),
    method = "GET",
    fields = given.headers and read_headers(given.headers) or {},
    headers = {},
    output_file = given.output and file_path("output", given.output),
    timeout = DEFAULT_TIMEOUT,
    memory_limit = limit or DEFAULT_LIMIT,
    file_limit = limit or math.huge,
    redirects = read_count("redirects", given.redirects) or 20,
    check = given.check ~= false,
    ca_file = c_string("ca_file", given.ca_file) or bundle ~= "" and bundle or nil,
    unix_socket = c_string("unix_socket", given.unix_socket),
    proxy = read_proxy(given.proxy),
  }
  if plan.output_file then -- an error page goes to memory all the same
    plan.memory_limit = math.min(plan.memory_limit, DEFAULT_LIMIT)
  end
  read_body(plan, given)
  read_method(plan, given.method)
  read_timeout(plan, given.timeout)
  return plan
end
