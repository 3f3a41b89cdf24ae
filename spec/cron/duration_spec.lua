local duration = require("evhost.internal").duration

describe("a duration as people type it", function()
  for text, seconds in pairs {
    ["5 minutes"] = 300,
    ["2 days"] = 172800,
    ["1hr"] = 3600,
    ["1.5 Hours"] = 5400,
    ["1 WEEK"] = 604800,
    ["10 secs"] = 10,
    ["70 milliseconds"] = 0.07,
    ["1hr30mins"] = 5400,
    ["1 day, 2 hours and 5 minutes"] = 93900,
    ["1 minute, and 1 second\r\n"] = 61,
  } do
    it(("reads %q"):format(text), function()
      assert.equal(seconds, (duration(text)))
    end)
  end

  for _, text in ipairs { "1 month", "1 year", "1 hour and", "1h,", "1,5h", "1 hour 30", "5ss" } do
    it(("refuses %q"):format(text), function()
      assert.is_nil((duration(text)))
    end)
  end
end)
