-- A relay on loopback in front of PostgreSQL, which fails as it is told.
local host = require "spec.support.host"
local shell = require "spec.support.shell"

local relay = {}

local SCRIPT = [[
  local port, delay = arg[1], tonumber(arg[2])
  local stalls, word = 0, nil
  ev.every(0.005, function()
    local file <close> = io.open "order"
    local order = file and file:read "a"
    if order and os.remove "order" then
      stalls = stalls + (order == "stall" and 1 or 0)
      word = order:match "^lose (.*)"
      print("done " .. order)
    end
  end)
  print(ev.listen("127.0.0.1:0", function(client)
    local server <close> = assert(ev.connect("127.0.0.1:" .. port))
    local born, is_doomed, was_request = stalls, false, false
    ev.group(function(group)
      group:spawn(function()
        for bytes in function() return server:recv() end do
          if is_doomed and bytes:find "COMMIT\0" then print "lost" break end
          if was_request and delay > 0 then was_request = false print "trip" ev.sleep(delay) end
          if born == stalls then client:write(bytes) end
        end
        if born == stalls then group:cancel() end
      end)
      for bytes in function() return client:recv() end do
        if word and bytes:find(word, 1, true) then is_doomed, word = true, nil end
        was_request = true
        if born == stalls then server:write(bytes) end
      end
      group:cancel()
    end)
  end):address())]]

local Relay = {}
Relay.__index = Relay

-- Its `url` leads to the database at `url`, with each answer `delay` seconds late.
function relay.start(url, delay)
  local folder = shell.folder()
  local child = host.start(SCRIPT, { cwd = folder, args = { url:match ":(%d+)/", delay or 0 } })
  url = url:gsub("127.0.0.1:%d+", child:await "127.0.0.1:%d+")
  return setmetatable({ child = child, folder = folder, url = url }, Relay)
end

function Relay:order(text)
  assert(os.rename(shell.write(self.folder .. "/new", text), self.folder .. "/order"))
  self.child:await("done " .. text)
end

-- The connections that are open go silent, and new ones work.
function Relay:stall()
  self:order "stall"
end

-- Hangs up in place of the answer to the next commit of a transaction that has the word.
function Relay:lose_commit(word)
  self:order("lose " .. word)
end

-- How often it has said "lost" or, if it has a delay, "trip".
function Relay:count(what)
  return select(2, self.child:stdout():gsub("\n" .. what .. "%f[\n]", ""))
end

function Relay:__close()
  local _ <close> = self.child
end

return relay
