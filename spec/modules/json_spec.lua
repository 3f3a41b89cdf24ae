local json = require "evhost.json"

local REPLACE = { invalid_utf8 = "replace" }

local function assert_raises(message, fn, ...)
  local ok, problem = pcall(fn, ...)
  assert.is_false(ok)
  assert.matches(message, problem, 1, true)
end

local function nested(depth)
  return ("["):rep(depth) .. ("]"):rep(depth)
end

describe("json", function()
  for _, text in ipairs {
    "null",
    "false",
    "[]",
    "{}",
    '{"a":[],"b":{},"c":[null,[],1],"d":null}',
    "[9223372036854775807,-9223372036854775808,9007199254740993,1,1.0,-0.0]",
    "[19.99,0.30000000000000004,-0.1,1e300,1700000000.123,1000000000000002.0]",
    '["é😀\\n\\"\\\\\\u0000","\\" 0.10000000000000001",0.1]',
  } do
    it("keeps " .. text .. " through a round trip", function()
      assert.equal(text, (json.encode(json.decode(text)):gsub("e%+", "e")))
    end)
  end

  it("keeps every float exactly", function()
    math.randomseed(1)
    for _ = 1, 5000 do
      local value = string.unpack("d", string.pack("j", math.random(0)))
      if value == value and math.abs(value) ~= math.huge then
        assert(json.decode(json.encode(value)) == value, ("%a"):format(value))
      end
    end
  end)

  it("writes a decimal as it was typed, and keeps the float next to it", function()
    math.randomseed(1)
    for _ = 1, 5000 do
      local digits = ("%d%d"):format(math.random(10 ^ math.random(13)), math.random(9))
      local point = math.random(#digits - 1)
      local text = digits:sub(1, point) .. "." .. digits:sub(point + 1)
      assert(json.encode(tonumber(text)) == text, text)
      local bits = string.unpack("j", string.pack("d", tonumber(text)))
      local neighbour = string.unpack("d", string.pack("j", bits + 1))
      assert(json.decode(json.encode(neighbour)) == neighbour, text)
    end
  end)

  it("decodes to plain values", function()
    local value = json.decode '\u{FEFF} {"n": 3, "x": 3.0, "list": [null, "\\ud83d\\ude00"]}\r\n'
    assert.same({ n = 3, x = 3, list = { json.null, "😀" } }, value)
    assert.same({ "integer", "float" }, { math.type(value.n), math.type(value.x) })
  end)

  it("writes an empty table as an object unless it is marked", function()
    local emptied = json.decode "[1]"
    table.remove(emptied)
    assert.equal("[{},[],[],[2]]", json.encode { {}, json.array(), emptied, json.array { 2 } })
    assert_raises("already has a metatable", json.array, setmetatable({}, {}))
  end)

  it("knows arrays decoded before the module was loaded again", function()
    local array = json.decode "[]"
    package.loaded["evhost.json"] = nil
    assert.equal("[]", require("evhost.json").encode(array))
  end)

  it("indents on request", function()
    assert.equal('{\n  "a": [\n    0.1\n  ]\n}', json.encode({ a = { 0.1 } }, { indent = 2 }))
  end)

  it("writes a shared table twice", function()
    local shared = { 1 }
    assert.equal("[[1],[1]]", json.encode { shared, shared })
  end)

  local cycle = { jobs = { {} } }
  cycle.jobs[1].all = cycle.jobs
  for message, value in pairs {
    ["value.jobs[1].all is a cycle: it leads back to value.jobs"] = cycle,
    ["value.a[2] is NaN"] = { a = { 1, 0 / 0 } },
    ["value is infinite"] = -math.huge,
    ["value.run is a function"] = { run = print },
    ["value[1] is a userdata"] = { io.stdout },
    ["value.list is a sparse array: index 2 is nil"] = { list = { 1, nil, 3 } },
    ["value is a sparse array: index 1 is nil"] = { [math.maxinteger] = 1 },
    ["value[1] is a mixed table"] = { { 1, n = 1 } },
    ["value is a mixed table"] = json.array { n = 1 },
    ["nor an index from 1 (0)"] = { [0] = 1 },
    ["nor an index from 1 (boolean)"] = { [true] = 1 },
    ["value.out is not UTF-8 at byte 4"] = { out = "caf\xe9" },
    ["value has a key that is not UTF-8 at byte 1"] = { ["\xff"] = 1 },
    ["value has a key with a zero byte"] = { ["a\0b"] = 1 },
    ["value.a?b is a thread"] = { ["a\nb"] = coroutine.create(print) },
  } do
    it("says: " .. message, function()
      assert_raises(message, json.encode, value)
    end)
  end

  it("has one limit on depth in both directions", function()
    local deepest = json.decode(nested(2048))
    assert.equal(nested(2048), json.encode(deepest))
    assert_raises("[1]... is nested over 2048 levels deep", json.encode, { deepest })
    assert_raises("maximum parsing depth", json.decode, nested(1000000))
  end)

  it("replaces bad UTF-8 on request", function()
    for bad, marks in pairs {
      ["\xe9"] = 1,
      ["\xf0\x9f\x98"] = 1,
      ["\xc0\x80"] = 2,
      ["\xe0\x80\x80"] = 3,
      ["\xed\xa0\x80"] = 3,
      ["\xf4\x90\x80\x80"] = 4,
    } do
      local text, fixed = "é" .. bad, "é" .. ("\u{FFFD}"):rep(marks)
      assert.same({ [fixed] = fixed }, json.decode(json.encode({ [text] = text }, REPLACE)))
      assert.equal(fixed, json.decode('"' .. text .. '"', REPLACE))
      assert_raises("not UTF-8", json.decode, '"' .. text .. '"')
    end
    assert_raises("two keys", json.encode, { ["\xfe"] = 1, ["\xff"] = 2 }, REPLACE)
  end)

  it("says where text stops being JSON", function()
    assert_raises("line 2, column 6", json.decode, '{\n"a": 1')
    assert_raises("end of file", json.decode, "")
    assert_raises("end of file expected", json.decode, "1 2")
    assert_raises("too big integer", json.decode, "9223372036854775808")
    assert_raises("near '?'", json.decode, "\27[2J")
  end)

  for text, message in pairs {
    ["[1,]"] = "column 4: a value expected near ']'",
    ['{"é": tru}'] = "column 9: a value expected near 'tru'",
    ["{'a': 1}"] = "column 2: a key in double quotes expected",
    ['{"a" 1}'] = "column 6: ':' expected",
    ["[1\r\n 2]"] = "line 2, column 2: ',' or ']' expected",
    ['"a\nb"'] = "line 1, column 3: control character in a string",
    ['"abc'] = "column 4: unfinished string near end of file",
    ['"\\x"'] = "invalid escape near '\\x'",
    ['"\\u12'] = "invalid escape",
    ['"\\ud83d"'] = "half of a surrogate pair",
    ['"\\ude00\\ude00"'] = "half of a surrogate pair",
    ['{"\\u0000": 1}'] = "a key has a zero byte",
    ["1\0"] = "end of file expected",
    ["01"] = "invalid number near '01'",
    ["1."] = "invalid number",
    ["-"] = "invalid number",
    ["1e+"] = "invalid number",
    ["NaN"] = "a value expected near 'NaN'",
    ["-9223372036854775809"] = "too big integer",
    ["18446744073709551617"] = "too big integer",
    ["1e309"] = "beyond a float's range",
  } do
    it(("refuses %q"):format(text), function()
      assert_raises(message, json.decode, text)
    end)
  end

  it("rounds tiny numbers as Lua does", function()
    assert.same({ 0.0, 5e-324, 1e-310 }, json.decode "[1e-999,4.9e-324,1e-310]")
    assert.equal("[5e-324,1e-7,0.0001,1e16,0.001]", json.encode { 5e-324, 1e-7, 1e-4, 1e16, 1e-3 })
  end)

  it("keeps containers of any size, with sorted keys and the last of repeated ones", function()
    for _, size in ipairs { 2, 16, 17, 127, 128, 129, 256, 257, 5000 } do
      local members, items = {}, {}
      for i = 1, size do
        members[i], items[i] = ('"k%04d":[%d]'):format(i, i), i
      end
      local object = table.concat(members, ",") .. "}"
      assert.equal("{" .. object, json.encode(json.decode('{"k0001":0,"k0002":0,' .. object)))
      assert.equal(7, json.decode("{" .. object:sub(1, -2) .. ',"k0001":7}').k0001)
      assert.same(items, json.decode(json.encode(items)))
    end
  end)

  it("tells apart keys that are nearly the same, at any length and place", function()
    for _, length in ipairs { 1, 2, 7, 15, 16, 17, 33, 255, 256, 257 } do
      local plain, texts, records = ("k"):rep(length), {}, {}
      for at = 1, length do
        local other = plain:sub(1, at - 1) .. "x" .. plain:sub(at + 1)
        texts[at] = ('{"%s":1,"":2,"%s":{"%s":3}}'):format(plain, other, plain)
        records[at] = { [plain] = 1, [""] = 2, [other] = { [plain] = 3 } }
      end
      for _, padding in ipairs { "", (" "):rep(1000) } do
        assert.same(records, json.decode(padding .. "[" .. table.concat(texts, ",") .. "]"))
      end
    end
  end)

  it("keeps the last of a repeated key, however each is spelled", function()
    for _, padding in ipairs { "", (" "):rep(1000) } do
      for _, first in ipairs { "ab", "\\u0061b" } do
        for _, last in ipairs { "ab", "a\\u0062" } do
          local text = ('%s{"%s":1,"c":{"ab":2},"%s":3}'):format(padding, first, last)
          assert.same({ ab = 3, c = { ab = 2 } }, json.decode(text))
        end
      end
    end
  end)

  it("reads the deepest nesting with many values at each level", function()
    local text = ("[" .. ("0,"):rep(255)):rep(2047) .. "0" .. ("]"):rep(2047)
    assert(json.encode(json.decode(text)) == text)
  end)

  it("writes an array that was filled out of order", function()
    local backwards = {}
    for i = 5, 1, -1 do
      backwards[i] = { i }
    end
    assert.equal("[[1],[2],[3],[4],[5]]", json.encode(backwards))
  end)

  it("finds a special character at any offset of a string", function()
    for special, escaped in pairs { ['"'] = '\\"', ["\31"] = "\\u001F", ["注"] = "注" } do
      for before = 0, 80 do
        local head, tail = ("x"):rep(before), ("y"):rep(80 - before)
        local text = '"' .. head .. escaped .. tail .. '"'
        assert.equal(text, json.encode(head .. special .. tail))
        assert.equal(head .. special .. tail, json.decode(text))
      end
    end
  end)

  it("judges UTF-8 as Lua does, at any offset of a long text", function()
    local edges = "\0a\x80\x8f\x90\x9f\xa0\xbf\xc0\xc1\xc2\xdf"
      .. "\xe0\xe1\xed\xef\xf0\xf1\xf4\xf5\xff"
    local function pick(first, last)
      local at = math.random(first, last)
      return edges:sub(at, at)
    end
    math.randomseed(1)
    for _ = 1, 20000 do
      local odd = pick(1, #edges) .. pick(1, 9) .. pick(2, 4) .. pick(2, 4)
      local text = ("é"):rep(math.random(20))
        .. ("x"):rep(math.random(0, 1))
        .. odd:sub(1, math.random(4))
        .. ("注"):rep(math.random(0, 8))
      local is_valid, message = pcall(json.encode, text)
      local bad_at = not is_valid and tonumber(message:match "byte (%d+)") or nil
      assert(bad_at == select(2, utf8.len(text)), ("%q"):format(text))
    end
  end)

  it("names the start of a long cycle", function()
    local first = {}
    local last = first
    for _ = 1, 1500 do
      last[1] = {}
      last = last[1]
    end
    last[1] = first
    assert_raises("is a cycle: it leads back to value.a", json.encode, { a = first })
  end)

  it("calls no metamethod", function()
    local meta = { __index = error, __pairs = error, __len = error }
    local value = setmetatable({ a = setmetatable({ 1 }, meta) }, meta)
    assert.equal('{"a":[1]}', json.encode(value))
  end)

  it("can be called by finalizers while it is at work", function()
    local text, calls = json.encode { ("x"):rep(1000), { a = { "\n" } } }, 0
    local meta = {
      __gc = function()
        calls = calls + #json.decode(json.encode { 1 })
      end,
    }
    while calls < 1000 do
      setmetatable({}, meta)
      assert(json.encode(json.decode(text)) == text)
    end
  end)

  it("checks its arguments", function()
    assert_raises("no more arguments", json.encode, 1, nil, 2)
    assert_raises("did you mean 'invalid_utf8'?", json.encode, 1, { invalid_utf = "replace" })
    assert_raises('"error" or "replace"', json.encode, 1, { invalid_utf8 = "drop" })
    assert_raises("from 0 to 31", json.encode, 1, { indent = 1.5 })
    assert_raises("unknown option 'indent'", json.decode, "1", { indent = 2 })
    assert_raises("string expected, got nil", json.decode, nil)
  end)
end)
