-- busted's plain output, plus a line an event in the file $SPEC_PROGRESS. From those lines
-- tools/run-specs counts results, and names the spec that was running when a process hung or died.
return function(options)
  local busted = require "busted"
  local handler = require "busted.outputHandlers.plainTerminal"(options)
  local path = assert(os.getenv "SPEC_PROGRESS")

  -- Opened for each line, so that the children of specs inherit no fd of ours.
  local function record(line)
    local file <close> = assert(io.open(path, "a"))
    file:write(line, "\n")
    return nil, true
  end

  busted.subscribe({ "test", "start" }, function(element)
    return record(("%q"):format(handler.getFullName(element):gsub("\n", " ")))
  end)
  busted.subscribe({ "test", "end" }, function(_, _, status)
    return record(status)
  end)
  busted.subscribe({ "exit" }, function()
    return record "end"
  end)
  return handler
end
