-- The ways that an attempt or an occurrence ends.
local statuses = {}

---Those that count as a failure.
statuses.FAILED = { failed = true, timeout = true, interrupted = true }

---What `keep` counts each among.
-- stylua: ignore
statuses.KINDS = {
  ok = "ok", failed = "failed", timeout = "failed", interrupted = "failed", skipped = "skipped",
  missed = "skipped", cancelled = "skipped", snoozed = "skipped",
}

---How each is written in a job's `recent`.
-- stylua: ignore
statuses.LETTERS = {
  ok = "o", failed = "f", timeout = "t", interrupted = "i", skipped = "s", missed = "m",
  cancelled = "c", snoozed = "z",
}

local by_letter = {}
for status, letter in pairs(statuses.LETTERS) do
  by_letter[letter:byte()] = status
end

---@param letters string
---@return evhost.JobStatus[]
function statuses.from_letters(letters)
  local list = { letters:byte(1, -1) }
  for i = 1, #list do
    list[i] = by_letter[list[i]]
  end
  return list
end

return statuses
