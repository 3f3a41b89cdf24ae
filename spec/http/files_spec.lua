local ev = require "evhost"
local loop = require "spec.support.loop"
local shell = require "spec.support.shell"
local web = require "spec.support.web"

local top = shell.folder()
local public = top .. "/public"
local LARGE = ("0123456789abcdefg"):rep(1 << 20)

assert(os.execute(([[cd %s && mkdir -p public/sub public-not && echo secret >secret &&
  echo secret >public-not/a && cd public && mkfifo fifo && ln -s ../secret out && ln -s .. up &&
  ln -s ../public-not/a near && ln -s "$PWD/digits.txt" inside]]):format(shell.quote(top))))
shell.write(public .. "/digits.txt", "0123456789")
shell.write(public .. "/a..b", "")
shell.write(public .. "/sub/index.html", "<p>")
shell.write(public .. "/large", LARGE)

local function spec(name, body)
  it(
    name,
    loop.virtual(function()
      local server <close> = web.serve {
        ["GET /joined/*path"] = function(request)
          return { file = public .. "/" .. request.params.path }
        end,
        ["GET /rooted"] = function(request)
          return { root = public, file = request.query.name }
        end,
        ["GET /asked"] = function(request)
          return { file = public .. "/" .. request.query.name }
        end,
        ["GET /missing"] = function()
          return { status = 404, file = public .. "/digits.txt", headers = { etag = "mine" } }
        end,
      }
      body(server)
    end)
  )
end

describe("a file", function()
  spec("is sent whole, with its type", function(server)
    local client <close> = server:connect()
    local page = client:ask "GET /joined/sub/"
    assert.same({ "<p>", "text/html; charset=utf-8" }, { page.body, page.headers["content-type"] })
    assert.is_true(client:ask("GET /joined/large").body == LARGE)
    local head = client:send(web.text "HEAD /joined/large"):head()
    assert.equal(#LARGE, tonumber(head.headers["content-length"]))
    assert.equal("", client:ask("GET /joined/a..b").body)
    assert.equal("0123456789", client:ask("GET /joined/inside").body)
    local own = client:ask("GET /missing", { Range = "bytes=0-0" })
    assert.same({ 404, "0123456789", "mine" }, { own.status, own.body, own.headers.etag })
  end)

  spec("is sent in a range", function(server)
    for range, expected in pairs {
      ["2-4"] = { 206, "234", "bytes 2-4/10" },
      ["7-"] = { 206, "789", "bytes 7-9/10" },
      ["-2"] = { 206, "89", "bytes 8-9/10" },
      ["-99"] = { 206, "0123456789", "bytes 0-9/10" },
      ["9-99999999999999999999999"] = { 206, "9", "bytes 9-9/10" },
      ["10-"] = { 416, "Range Not Satisfiable\n", "bytes */10" },
      ["-0"] = { 416, "Range Not Satisfiable\n", "bytes */10" },
      ["4-2"] = { 200, "0123456789" },
      ["0-1,4-5"] = { 200, "0123456789" },
    } do
      local reply = server:ask("GET /joined/digits.txt", { Range = "bytes=" .. range })
      assert.same(expected, { reply.status, reply.body, reply.headers["content-range"] })
    end
    local part = server:ask("GET /joined/large", { Range = "bytes=5-3000004" })
    assert.is_true(part.body == LARGE:sub(6, 3000005))
  end)

  spec("is not sent to a client that has it", function(server)
    local path = shell.write(public .. "/changing", "one")
    local had = server:ask("GET /joined/changing").headers
    local function statuses()
      local found = {}
      for i, headers in ipairs {
        { ["If-None-Match"] = '"other", W/' .. had.etag },
        { ["If-Modified-Since"] = had["last-modified"] },
        { ["If-Range"] = had.etag, Range = "bytes=1-" },
        { ["If-Match"] = had.etag },
      } do
        found[i] = server:ask("GET /joined/changing", headers).status
      end
      return found
    end
    assert.same({ 304, 304, 206, 200 }, statuses())
    assert(os.execute("touch -d yesterday " .. shell.quote(shell.write(path, "two"))))
    assert.same({ 200, 200, 200, 412 }, statuses())
  end)

  spec("outside its folder, or that is no plain file, is never sent", function(server)
    for _, name in ipairs { "out", "up/secret", "near", "fifo", "sub", "none", "digits.txt/x" } do
      assert.equal(404, server:ask("GET /joined/" .. name).status, name)
      assert.equal(404, server:ask("GET /rooted?name=" .. name).status, name)
    end
    for _, name in ipairs { "../secret", "sub/%2e./..%2fsecret", "a..b%00", top .. "/secret" } do
      for _, start in ipairs { "/joined/", "/rooted?name=", "/asked?name=" } do
        assert.equal(4, server:ask("GET " .. start .. name).status // 100, start .. name)
      end
    end
  end)

  spec("that shrinks as it is sent ends the connection", function(server)
    local path = shell.write(public .. "/shrinking", LARGE:rep(2))
    local client <close> = server:connect():send(web.text "GET /joined/shrinking")
    ev.sleep(1)
    shell.write(path, "")
    assert.is_nil(client:reply().body)
  end)
end)
