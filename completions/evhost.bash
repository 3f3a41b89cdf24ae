# Completion of evhost for bash. evhost itself knows its commands, its options and the jobs.
# shellcheck shell=bash
_evhost() {
  local typed choice words=()
  # COMP_WORDS is split at : and = too, as in a URL.
  read -ra typed <<<"${COMP_LINE:0:COMP_POINT}"
  [[ ${COMP_LINE:COMP_POINT-1:1} == ' ' ]] && typed+=('')
  for choice in "${typed[@]:1}"; do
    choice=${choice//[\"\']/}
    words+=("${choice/#\~\//$HOME/}")
  done
  COMPREPLY=()
  while IFS= read -r choice; do
    # The shell replaces only what follows the last : or =.
    choice=${choice:${#words[-1]}-${#2}}
    COMPREPLY+=("$(printf %q "$choice")")
  done < <("${1/#\~\//$HOME/}" --complete "${words[@]}" 2>/dev/null)
  # A script can stand where a command does.
  if [[ $COMP_CWORD == 1 && $2 != -* ]]; then
    compopt -o filenames 2>/dev/null
    mapfile -t -O "${#COMPREPLY[@]}" COMPREPLY < <(compgen -f -- "$2")
  fi
}
complete -o default -F _evhost evhost
