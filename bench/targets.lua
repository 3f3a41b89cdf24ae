-- A target has a text and `bound(result, who, results)`: the worst figure that meets it, or nil if
-- what it compares with was not run.
local targets = {}

local function against(text, peer, bound)
  return {
    text = text,
    bound = function(result)
      local figure = result.figures[peer or result.best_peer]
      return figure and bound(figure, result.row.unit == "rate")
    end,
  }
end

--- So many times better than the named peer, or than the best one.
function targets.times(factor, peer)
  local text = (factor == 1 and "no worse than " or factor .. "x ") .. (peer or "the best peer")
  return against(text, peer, function(figure, higher_is_better)
    return higher_is_better and figure * factor or figure / factor
  end)
end

function targets.within(percent, peer)
  return against(
    ("within %d%% of %s"):format(percent, peer or "the best peer"),
    peer,
    function(figure)
      return figure * (1 + percent / 100)
    end
  )
end

function targets.plus(seconds, peer)
  return against(("%s plus %g ms"):format(peer, seconds * 1000), peer, function(figure)
    return figure + seconds
  end)
end

function targets.fixed(bound, text)
  return {
    text = text,
    bound = function()
      return bound
    end,
  }
end

--- At most `factor` times the same contender's figure in an earlier row.
function targets.like_row(name, factor, text)
  return {
    text = text,
    bound = function(_, who, results)
      local figure = results[name] and results[name].figures[who]
      return figure and figure * factor
    end,
  }
end

return targets
