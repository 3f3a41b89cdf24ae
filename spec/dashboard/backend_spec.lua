-- How pages that refresh themselves share the work.
local host = require "spec.support.host"

-- Each call takes 100 ms of virtual time, and answers with its number.
local function output_of(code)
  return host.output([[
    local backend, calls = require("evhost.dashboard.backend").new(), 0
    function backend:call(_, name)
      calls = calls + 1
      ev.sleep(0.1)
      return assert(name ~= "broken" and calls, "broken")
    end
    local function pages(count, visit)
      ev.group(function(group)
        for page = 1, count do group:spawn(visit, page) end
      end)
    end
    require("evhost.testing").run(function() ]] .. code .. " end)")
end

describe("refreshes", function()
  it("share one call among 50 pages, until its answer is too old", function()
    local output = output_of [[
      pages(50, function() assert(backend:refresh(1, "jobs", {}, "json") == 1) end)
      ev.sleep(0.8)
      print((backend:refresh(1, "jobs", {}, "json")))
      ev.sleep(0.2)
      print((backend:refresh(1, "jobs", {}, "json")))
      ev.sleep(2)
      print(next(backend.shared))]]
    assert.equal("1\n2\nnil\n", output)
  end)

  it("work a quarter of the time, however many questions there are", function()
    local output = output_of [[
      local began = ev.now()
      pages(51, function(page) backend:refresh(1, "run", { id = page }, "json") end)
      print(("%d %.1f"):format(calls, ev.now() - began))]]
    assert.equal("51 20.1\n", output)
  end)

  it("of one run do not wait for searches", function()
    local output = output_of [[
      local began = ev.now()
      for page = 1, 20 do ev.spawn(backend.refresh, backend, 1, "jobs", { offset = page }) end
      ev.sleep(1)
      backend:refresh(1, "output", { id = 1 }, "table")
      print(("%.1f"):format(ev.now() - began))
      ev.sleep(10)]]
    assert.equal("1.1\n", output)
  end)

  it("outlive a page that leaves, and an error", function()
    local output = output_of [[
      print(ev.timeout(0.01, backend.refresh, backend, 1, "broken", {}, "json"))
      print((pcall(backend.refresh, backend, 1, "broken", {}, "json")), calls)
      print((backend:refresh(1, "jobs", {}, "json")))]]
    assert.equal("false\ttimeout\nfalse\t1\n2\n", output)
  end)
end)
