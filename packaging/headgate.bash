# shellcheck shell=bash
# Completion for headgate. It reads the program's own help, so the two cannot drift apart.

_headgate() {
  local current=${COMP_WORDS[COMP_CWORD]} program=${COMP_WORDS[0]} choices
  local typed=" ${COMP_WORDS[*]:1:COMP_CWORD-1} " name command=
  local -a names
  mapfile -t names < <("$program" --help | sed -nE 's/^  ([a-z]+( [a-z]+)?) .*/\1/p')
  for name in "${names[@]}"; do
    if [[ $typed == *" $name "* ]]; then command=$name; fi
  done

  case ${COMP_WORDS[COMP_CWORD - 1]} in
  -i | --interface) choices=$(ls /sys/class/net) ;;
  --protocol) choices="tcp udp icmp" ;;
  --suggest) choices="95% 99% 99.9% 100%" ;;
  key | tenant | fleet) choices=$(printf '%s\n' "${names[@]}" | sed -n "s/^${COMP_WORDS[COMP_CWORD - 1]} //p") ;;
  *)
    if [[ $current == -* ]]; then
      # shellcheck disable=SC2086 # a command may be two words
      choices=$("$program" $command --help | sed -nE 's/^ +(-., )?(--[a-z-]+).*/\2/p')
    elif [[ -z $command && ${COMP_WORDS[COMP_CWORD - 1]} != -* ]]; then
      choices=${names[*]%% *}
    fi
    ;;
  esac
  mapfile -t COMPREPLY < <(compgen -W "$choices" -- "$current" | sort -u)
}

# With no choice to offer, the shell completes file names.
complete -o default -F _headgate headgate
