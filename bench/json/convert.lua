-- Usage: convert.lua MODULE decode|encode DOCUMENT COUNT. Reports the CPU time of one call.
local json = require(arg[1])
local text = dofile "bench/json/documents.lua"[arg[3]]()
local convert, count = json[arg[2]], tonumber(arg[4])
local input = arg[2] == "decode" and text or json.decode(text)

local done, started = 0, os.clock()
for _ = 1, count do
  done = done + (convert(input) and 1)
end
print(("done=%d figure=%.12f"):format(done, (os.clock() - started) / count))
