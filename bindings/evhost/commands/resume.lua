-- evhost resume shares its code with pause.
return require "evhost.commands.pause"
