-- A wall clock of its own for a child process, through libfaketime. The monotonic clock is real.
local shell = require "spec.support.shell"

local faketime = {}

local LIBRARY = assert(
  shell.capture("faketime -m now printenv LD_PRELOAD"):match("[^\n]+"),
  "the faketime package is needed"
)

-- An offset is as "+2h". Gives the `options` of shell.start, and `set(offset)` to step the clock.
function faketime.new(offset)
  local path = shell.folder() .. "/offset"
  local function set(new_offset)
    assert(os.rename(shell.write(path .. ".new", new_offset .. "\n"), path))
  end
  set(offset)
  local env = {
    LD_PRELOAD = LIBRARY,
    FAKETIME_TIMESTAMP_FILE = path,
    FAKETIME_NO_CACHE = "1",
    FAKETIME_DONT_FAKE_MONOTONIC = "1",
    ASAN_OPTIONS = "verify_asan_link_order=0:" .. (os.getenv("ASAN_OPTIONS") or ""),
  }
  return { options = { env = env }, set = set }
end

return faketime
