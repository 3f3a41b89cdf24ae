-- A run's output: as events while it is being written, and as a file.
local ev = require "evhost"
local json = require "evhost.json"
local reply = require "evhost.dashboard.reply"

local POLL = 0.2

---@param backend evhost.dashboard.Backend
---@param request evhost.IncomingRequest
---@return table? piece the first, from where the client has asked for or had got to
---@return string? message
---@return string? kind
local function first_piece(backend, request)
  local attempt, position = (request.headers["last-event-id"] or ""):match "^(%d+):(%d+)$"
  local query = request.query
  return backend:call("queries", "output", {
    id = request.params.id,
    attempt = attempt or query.attempt,
    position = position or query.position,
  }, "table")
end

---@param backend evhost.dashboard.Backend
---@param id string
---@param piece table
---@return table? piece what follows it, which may be the start of the next attempt
---@return string? message
local function next_piece(backend, id, piece)
  local wanted = { id = id, attempt = piece.attempt, position = piece.position }
  if piece.more then
    return backend:call("queries", "output", wanted, "table")
  elseif piece.next_attempt then
    wanted.attempt, wanted.position = piece.next_attempt, 0
  end
  ev.sleep(POLL)
  return backend:refresh(POLL, "output", wanted, "table")
end

---@param backend evhost.dashboard.Backend
---@param request evhost.IncomingRequest
---@return evhost.HttpReply?
local function follow(backend, request)
  local piece, message, kind = first_piece(backend, request)
  if not piece then
    return reply.failure(message, kind)
  end
  local events = request:events { headers = reply.headers() }
  local attempt
  while piece do
    if piece.attempt ~= attempt then
      attempt = piece.attempt
      events:send(attempt, "attempt")
    end
    if piece.text ~= "" then
      -- Events can't hold a carriage return, but JSON in them can.
      local as_json = request.query.values == "json"
      local data = as_json and json.encode(piece.text, { invalid_utf8 = "replace" }) or piece.text
      events:send(data, nil, ("%d:%d"):format(attempt, piece.position))
    end
    if piece.ended or piece.attempt_ended and request.query.attempt then
      events:send(piece.status, "end")
      return nil
    end
    piece, message = next_piece(backend, request.params.id, piece)
  end
  events:send(tostring(message), "problem")
  return nil
end

---@param backend evhost.dashboard.Backend
---@param request evhost.IncomingRequest
---@return evhost.HttpReply
local function download(backend, request)
  local piece, message, kind = first_piece(backend, request)
  if not piece then
    return reply.failure(message, kind)
  end
  local name = ("run-%s-attempt-%d.txt"):format(request.params.id:gsub("%D", ""), piece.attempt)
  return {
    headers = { ["Content-Disposition"] = ('attachment; filename="%s"'):format(name) },
    body = function(write)
      while write(piece.text) and piece.more do
        piece = assert(next_piece(backend, request.params.id, piece))
      end
    end,
  }
end

---@param backend evhost.dashboard.Backend
---@return table<string, evhost.dashboard.Handler>
return function(backend)
  return {
    ["GET /api/runs/:id/output"] = function(request)
      return follow(backend, request)
    end,
    ["GET /api/runs/:id/output.txt"] = function(request)
      return download(backend, request)
    end,
  }
end
