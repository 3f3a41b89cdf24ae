-- What --help prints, for the host and for each command.
local help = {}

help.evhost = [[
Usage: evhost [OPTIONS] SCRIPT [ARG...]   run the script, then the loop
       evhost [OPTIONS] -e CODE           the same for a line of Lua
       evhost [OPTIONS] - [ARG...]        the same for standard input
       evhost [OPTIONS] --crontab FILE    run a crontab's entries as jobs

Options:
  --state WHERE      a file, postgres://... or memory (default: $EVHOST_STATE,
                     or a file under $XDG_STATE_HOME/evhost)
  --name NAME        the namespace of the jobs (default: the script's path)
  --dialect DIALECT  of the crontab: user (default), system or supercronic
  --workers N        a supervisor and N workers; SIGHUP reloads the script
  --watch            reload when the script changes
  --grace DURATION   how long running jobs get at shutdown (default 20s)
  --log text|json    the format of the log on standard error
  --version, --help

Example:
  evhost -e 'require("evhost").after("1s", print, "hello")'
]]

return help
