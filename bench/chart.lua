-- An SVG bar chart of each row's ratio to its best peer. The scale is logarithmic and bars start at
-- 1x, so a loss points left.
local tables = require "bench.tables"

local WIDTH, LABELS, MARGIN, TOP, ROW, BAR = 960, 450, 60, 76, 28, 10
local SERIES = {
  { who = "evhost", label = "under evhost", colour = "#1f5fa8" },
  { who = "module", label = "as a module of lua5.4", colour = "#e0a030" },
}

local function charted(sections)
  local list, lowest, highest = {}, 0.5, 10
  for _, section in ipairs(sections) do
    for _, result in ipairs(section) do
      local host = tables.ratio(result, "evhost")
      if host then
        local module = tables.ratio(result, "module") or host
        list[#list + 1] = result
        lowest, highest = math.min(lowest, host, module), math.max(highest, host, module)
      end
    end
  end
  return list, lowest, highest
end

return function(sections)
  local results, lowest, highest = charted(sections)
  local bottom = TOP + #results * ROW
  local parts = {}
  local function add(format, ...)
    parts[#parts + 1] = format:format(...)
  end
  local function x_of(ratio)
    return LABELS + (WIDTH - LABELS - MARGIN) * math.log(ratio / lowest, highest / lowest)
  end
  local function box(x, y, width, height, colour)
    add('<rect x="%.1f" y="%d" width="%.1f" height="%d" fill="%s"/>', x, y, width, height, colour)
  end
  local function text(x, y, anchor, size, words)
    add(
      '<text x="%.1f" y="%d" text-anchor="%s" font-size="%d">%s</text>',
      x,
      y,
      anchor,
      size,
      words
    )
  end

  add(
    '<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 %d %d" font-family="sans-serif">',
    WIDTH,
    bottom + 12
  )
  box(0, 0, WIDTH, bottom + 12, "white")
  text(12, 26, "start", 16, "Times better than the best peer (log scale)")
  for index, series in ipairs(SERIES) do
    box(LABELS + (index - 1) * 150, 16, BAR, BAR, series.colour)
    text(LABELS + (index - 1) * 150 + 16, 26, "start", 12, series.label)
  end
  for _, tick in ipairs { 0.1, 0.3, 1, 3, 10, 30, 100, 300, 1000 } do
    if tick >= lowest and tick <= highest then
      box(x_of(tick), TOP - 8, 1, bottom - TOP + 8, tick == 1 and "#444" or "#ddd")
      text(x_of(tick), TOP - 14, "middle", 12, tick .. "x")
    end
  end

  for index, result in ipairs(results) do
    local y = TOP + (index - 1) * ROW
    text(LABELS - 10, y + BAR + 4, "end", 12, (result.row.title:gsub("`", "")))
    for position, series in ipairs(SERIES) do
      local ratio, top = tables.ratio(result, series.who), y + (position - 1) * (BAR + 1)
      if ratio then
        local left, right = x_of(math.min(ratio, 1)), x_of(math.max(ratio, 1))
        box(left, top, right - left, BAR, series.colour)
        text(right + 4, top + BAR - 1, "start", 10, tables.times(ratio))
      end
    end
  end
  return table.concat(parts, "\n") .. "\n</svg>\n"
end
