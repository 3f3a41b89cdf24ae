-- For wrk: `-- users DEPTH`, `-- closing`, `-- orders BODY_FILE` or `-- file`.
-- luacheck: globals wrk init request done
local requests, sent = {}, 0

local function headers(more)
  more["User-Agent"] = "Mozilla/5.0 (X11; Linux x86_64; rv:128.0) Gecko/20100101 Firefox/128.0"
  more["Accept"] = "application/json, text/plain, */*"
  more["Accept-Language"] = "en-GB,en;q=0.5"
  more["Accept-Encoding"] = "gzip, deflate, br"
  more["Referer"] = "https://shop.example.org/account"
  more["Cookie"] = "session=8f14e45fceea167a5a36dedd4bea2543; theme=dark"
  return more
end

local function user(n, more)
  local path = ("/users/%d?fields=name%d&page=%d"):format(n * 7919 % 1000003, n % 97, n % 13)
  return wrk.format("GET", path, headers(more))
end

function init(arguments)
  local kind = arguments[1]
  if kind == "file" then
    requests[1] = wrk.format("GET", "/files/large", headers {})
  elseif kind == "orders" then
    local body = assert(io.open(arguments[2])):read "*a"
    requests[1] =
      wrk.format("POST", "/orders", headers { ["Content-Type"] = "application/json" }, body)
  else
    local depth = tonumber(arguments[2]) or 1
    for i = 1, 1000 do
      local batch = {}
      for j = 1, depth do
        batch[j] = user(i * depth + j, { Connection = kind == "closing" and "close" or nil })
      end
      requests[i] = table.concat(batch)
    end
  end
end

function request()
  sent = sent % #requests + 1
  return requests[sent]
end

function done(summary)
  local errors = summary.errors
  local failed = errors.connect + errors.write + errors.status + errors.timeout
  print(("requests=%d failed=%d cut=%d"):format(summary.requests, failed, errors.read))
end
