-- States made from the files in spec/fixtures, and plain SQL on a state of either kind.
local postgres = require "spec.support.postgres"
local shell = require "spec.support.shell"
local sqlite = require "evhost.sqlite"

local fixtures = {}

local function is_url(place)
  return place:find "^postgres://" ~= nil
end

function fixtures.execute(place, sql)
  if is_url(place) then
    return postgres.shared():sql(sql, place .. "?client_encoding=UTF8")
  end
  local db = assert(sqlite.open(place))
  local has_worked, problem = db:script(sql)
  db:close()
  assert(has_worked, problem)
end

-- The integer that a query gives in its column `n`.
function fixtures.number(place, query)
  if is_url(place) then
    return tonumber(postgres.shared():sql(query, place))
  end
  local db = assert(sqlite.open(place))
  local rows, problem = db:run(query)
  db:close()
  return assert(rows, problem)[1].n
end

function fixtures.format(place)
  local query = is_url(place) and "SELECT version FROM evhost_schema"
    or "SELECT user_version AS n FROM pragma_user_version"
  return fixtures.number(place, query)
end

-- The path or URL of a new state, as `name`.`kind`.sql has it. Its hosts' leases have ended.
function fixtures.restore(name, kind, encoding)
  local sql = assert(shell.read(("spec/fixtures/%s.%s.sql"):format(name, kind)))
  local place = kind == "sqlite" and shell.write(shell.folder() .. "/state.db", "")
    or postgres.shared():database(encoding)
  if kind == "postgres" then
    local lease = name:find "^state%-1" and "expires" or "lease_ends"
    sql = ("%s UPDATE evhost_hosts SET %s = 0"):format(sql, lease)
  end
  fixtures.execute(place, sql)
  return place
end

return fixtures
