-- Results as text: a line a row while the benchmark runs, and Markdown tables at the end.
local harness = require "bench.harness"

local tables = {}

local SCALES = {
  seconds = { { 1, " s" }, { 1e-3, " ms" }, { 1e-6, " µs" }, { 1e-9, " ns" } },
  bytes = { { 1e9, " GB" }, { 1e6, " MB" }, { 1e3, " KB" }, { 1, " B" } },
  rate = { { 1e6, "M/s" }, { 1e3, "k/s" }, { 1, "/s" } },
  ratio = { { 1, "x" } },
}

local function digits(value)
  return (value >= 99.5 and "%.0f" or value >= 9.95 and "%.1f" or "%.2f"):format(value)
end

local function amount(value, unit)
  local scales = SCALES[unit or "seconds"]
  for index, scale in ipairs(scales) do
    if math.abs(value) >= scale[1] or index == #scales then
      return digits(value / scale[1]) .. scale[2]
    end
  end
end

--- How many times better `who` is than the row's best peer.
function tables.ratio(result, who)
  local ours, peer = result.figures[who], result.figures[result.best_peer]
  return ours and peer and (result.row.unit == "rate" and ours / peer or peer / ours)
end

local function memory_ratio(result, who)
  local least = math.huge
  for _, contender in ipairs(result.row.contenders) do
    local name = contender[1]
    if name ~= "evhost" and name ~= "module" and not contender.reference then
      least = math.min(least, result.memory[name] or least)
    end
  end
  return result.memory[who] and least < math.huge and least / result.memory[who] or nil
end

function tables.times(ratio)
  return ratio and digits(ratio) .. "x"
end

-- "host / module" for something that each of the two has.
local function for_both(describe)
  local host, module = describe "evhost", describe "module"
  return module and (host or "-") .. " / " .. module or host or ""
end

local function ratios(result, ratio)
  return for_both(function(who)
    return tables.times(ratio(result, who))
  end)
end

local function verdicts(result, results)
  local texts = {}
  for index, target in ipairs(result.row.targets or {}) do
    local verdict = for_both(function(who)
      local figure, bound = result.figures[who], target.bound(result, who, results)
      if figure and bound then
        local met = figure == bound or (figure > bound) == (result.row.unit == "rate")
        return met and "met" or "**missed**"
      end
    end)
    texts[index] = target.text .. (verdict ~= "" and ": " .. verdict or "")
  end
  return table.concat(texts, "; ")
end

local function cell(result, who)
  local figure, memory = result.figures[who], result.memory[who]
  if not figure then
    return result.reports[who] and result.reports[who].failed and "failed" or nil
  end
  return amount(figure, result.row.unit)
    .. (memory and " (" .. amount(memory, "bytes") .. ")" or "")
end

local function peers(result)
  local cells = {}
  for _, contender in ipairs(result.row.contenders) do
    local who = contender[1]
    if who ~= "evhost" and who ~= "module" and cell(result, who) then
      cells[#cells + 1] = who .. " " .. cell(result, who)
    end
  end
  return table.concat(cells, ", ")
end

local HEADINGS =
  { "Row", "Work", "evhost", "Module", "Peers", "Ratio", "Memory ratio", "Target", "Runs" }

local function cells(result, results)
  return {
    "`" .. result.row.name .. "`",
    result.row.title,
    cell(result, "evhost") or "",
    cell(result, "module") or "",
    peers(result),
    ratios(result, tables.ratio),
    ratios(result, memory_ratio),
    verdicts(result, results),
    #result.reports.evhost,
  }
end

function tables.progress(result, results)
  local ours = for_both(function(who)
    return cell(result, who)
  end)
  local line = ("%-20s %s  %s  [%s]  %s"):format(
    result.row.name,
    ours,
    ratios(result, tables.ratio),
    peers(result),
    verdicts(result, results)
  )
  return (line:gsub("%*", ""))
end

local function machine()
  local function first(command, pattern)
    return harness.shell(command .. " 2>/dev/null; true"):match(pattern) or "unknown"
  end
  return ("Measured on %s cores (%s), Linux %s, with Lua %s, libuv %s and Node.js %s."):format(
    first("nproc", "%d+"),
    first("cat /proc/cpuinfo", "model name%s*: ([^\n]+)"),
    first("uname -r", "[%d.]*%d"),
    first("lua5.4 -v", "[%d.]+"),
    first("pkg-config --modversion libuv", "[%d.]+"),
    first("node --version", "[%d.]+")
  )
end

function tables.markdown(sections, results)
  local lines = { machine() }
  local function add_row(list)
    lines[#lines + 1] = "| " .. table.concat(list, " | ") .. " |"
  end
  for _, section in ipairs(sections) do
    if section[1] then
      lines[#lines + 1] = "\n### " .. section.title .. "\n"
      add_row(HEADINGS)
      lines[#lines + 1] = ("|---"):rep(#HEADINGS) .. "|"
      for _, result in ipairs(section) do
        add_row(cells(result, results))
      end
    end
  end
  return table.concat(lines, "\n") .. "\n"
end

return tables
