-- evhost resume shares its code with pause.
return require "evhost.cli.pause"
