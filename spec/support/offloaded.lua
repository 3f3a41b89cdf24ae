-- What the specs run through ev.offload.
local offloaded = {}

function offloaded.echo(...)
  return ...
end

function offloaded.raise(value)
  error(value, 0)
end

function offloaded.give_function()
  return print
end

local calls = 0

function offloaded.count()
  calls = calls + 1
  return calls
end

-- Says that it has begun by making one file, and blocks until there is another.
function offloaded.block(begun, release)
  io.open(begun, "w"):close()
  while not os.rename(release, release) do
    require("socket").sleep(0.002)
  end
  return "released"
end

function offloaded.convert_json(seed)
  local json = require "evhost.json"
  local text = json.encode { seed = seed, lines = (seed .. "\n"):rep(200), list = { seed + 0.5 } }
  for _ = 1, 2000 do
    assert(json.encode(json.decode(text)) == text)
  end
  return json.decode(text).seed
end

-- Rows of a query through LuaSQL, which blocks for as long as the database is locked.
function offloaded.query(path, sql)
  local database = assert(require("luasql.sqlite3").sqlite3():connect(path, 60000))
  local result, rows = assert(database:execute(sql)), {}
  if type(result) ~= "number" then
    for row in
      function()
        return result:fetch({}, "a")
      end
    do
      rows[#rows + 1] = row
    end
  end
  database:close()
  return rows
end

return offloaded
