-- The job fields that a flag chooses for a whole crontab, and a comment for one entry.
return {
  overlap = { wait = true, skip = true, queue = true, allow = true, replace = true },
  catch_up = { none = true, last = true, all = true },
}
