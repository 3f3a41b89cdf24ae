-- Usage: round_trip.lua MODULE COUNT. Decodes and encodes a page of 100 records, COUNT times.
local json = require(arg[1])

local records = {}
for id = 1, 100 do
  records[id] = ('{"id":%d,"name":"user %d","score":%d.5,"tags":["a","b"],"ok":true}'):format(
    id,
    id,
    id
  )
end
local text = "[" .. table.concat(records, ",") .. "]"

local done = 0
for _ = 1, tonumber(arg[2]) do
  assert(#json.encode(json.decode(text)) == #text)
  done = done + 1
end
print("done=" .. done)
