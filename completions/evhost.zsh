#compdef evhost
# Completion of evhost for zsh. evhost itself knows its commands, its options and the jobs.
local -a typed choices
typed=("${(@Q)words[2,CURRENT-1]}" "${(Q)PREFIX}")
choices=(${(f)"$(${(Q)words[1]} --complete "${(@)typed/#\~\//$HOME/}" 2>/dev/null)"})
local result=1
compadd -a choices && result=0
# A script can stand where a command does.
if (( ! $#choices || CURRENT == 2 )); then
  _files && result=0
fi
return result
