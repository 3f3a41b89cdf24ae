-- A reply that is a file: which file, whether the client has it already, and which part it wants.
local fields = require "evhost.http.fields"
local httpd = require "evhost.httpd"
local refusal = require "evhost.http.refusal"

local TYPES = {}
for extension, media_type in
  ([[html text/html  htm text/html  css text/css  js text/javascript  mjs text/javascript
  txt text/plain  log text/plain  md text/markdown  csv text/csv  ics text/calendar
  json application/json  map application/json  xml application/xml  pdf application/pdf
  webmanifest application/manifest+json  wasm application/wasm  zip application/zip
  gz application/gzip  tar application/x-tar  svg image/svg+xml  png image/png  jpg image/jpeg
  jpeg image/jpeg  gif image/gif  webp image/webp  avif image/avif  ico image/x-icon
  woff font/woff  woff2 font/woff2  ttf font/ttf  otf font/otf  mp3 audio/mpeg  ogg audio/ogg
  wav audio/wav  mp4 video/mp4  webm video/webm]]):gmatch "(%S+) (%S+)"
do
  TYPES[extension] = media_type:find "^text/" and media_type .. "; charset=utf-8" or media_type
end

local NOT_THERE = { ENOENT = true, ENOTDIR = true, ENAMETOOLONG = true, ELOOP = true, ENXIO = true }

---If a file's path ends with what the client chose, the folder that comes before that.
---@param path string
---@param request evhost.IncomingRequest
---@return string? folder
local function folder_in(path, request)
  local part = httpd.open_part(request) or ""
  if part == "" or path:sub(-#part) ~= part then
    return nil
  end
  return path:sub(1, #path - #part):match "^.*/" or "."
end

---@param request evhost.IncomingRequest
---@param reply evhost.HttpReply
---@return string path
---@return string? folder which it must lie in
local function locate(request, reply)
  local path = reply.root and reply.root .. "/" .. reply.file or reply.file --[[@as string]]
  local folder = reply.root or folder_in(path, request)
  if not reply.root and (path .. "/"):gsub("^[./]*", "", 1):find("/../", 1, true) then
    refusal.raise(403, "the file's path has '..' after a folder's name")
  end
  return path:sub(-1) == "/" and path .. "index.html" or path, folder
end

---@param list string
---@param tag string
---@param is_weak_enough boolean
---@return boolean
local function lists_tag(list, tag, is_weak_enough)
  for item in list:gmatch "[^,%s]+" do
    if item == "*" or item == tag or is_weak_enough and item == "W/" .. tag then
      return true
    end
  end
  return false
end

---A date counts only if it is the very one that we gave, as it is when a cache sends it.
---@param asked table<string, string>
---@param tag string
---@param date string
---@return boolean
local function is_unchanged(asked, tag, date)
  local tags = asked["if-none-match"]
  return tags and lists_tag(tags, tag, true) or not tags and asked["if-modified-since"] == date
end

---Several ranges, or one that makes no sense, may be ignored, and are.
---@param range string
---@param size integer
---@return integer? first
---@return integer? last
local function choose_range(range, size)
  local from, to = range:lower():match "^bytes=%s*(%d*)%-(%d*)$"
  local first, last = tonumber(from or ""), tonumber(to or "")
  if not (first or last) or first and last and last < first then
    return nil
  elseif not first then
    first, last = math.max(size - last, 0), size
  end
  if first >= size then
    refusal.raise(416, "Range Not Satisfiable", { ["Content-Range"] = "bytes */" .. size })
  end
  return math.tointeger(first), math.tointeger(math.min(last or size, size - 1))
end

---@param exchange evhost.httpd.Exchange
---@param request evhost.IncomingRequest
---@param reply evhost.HttpReply
return function(exchange, request, reply)
  local path, folder = locate(request, reply)
  local file <close>, size, tag, date = httpd.open_file(path, folder)
  if not file and NOT_THERE[tag] then
    refusal.raise(404, "Not Found")
  elseif not file and tag == "EACCES" then
    refusal.raise(403, "Forbidden")
  elseif not file then
    error(("cannot open %s: %s"):format(path, size), 0)
  end
  local status, first, last = reply.status or 200, nil, nil
  local ours = { ETag = tag, ["Last-Modified"] = date, ["Accept-Ranges"] = "bytes" }
  if status == 200 and (request.method == "GET" or request.method == "HEAD") then
    local asked = request.headers
    local condition = asked["if-range"]
    if asked["if-match"] and not lists_tag(asked["if-match"], tag, false) then
      refusal.raise(412, "Precondition Failed")
    elseif is_unchanged(asked, tag, date) then
      status = 304
    elseif asked.range and (not condition or condition == tag or condition == date) then
      first, last = choose_range(asked.range, size)
    end
  end
  if first then
    status, ours["Content-Range"] = 206, ("bytes %d-%d/%d"):format(first, last, size)
  end
  local media_type = TYPES[(path:match "%.(%w+)$" or ""):lower()] or "application/octet-stream"
  local headers, length =
    fields.with_defaults(reply.headers, ours), first and last - first + 1 or size
  httpd.send_file(exchange, file, status, headers, media_type, first or 0, length)
end
