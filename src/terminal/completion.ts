import type { Command } from "@oclif/core";

/** Each script asks `cotal-pi` at every Tab, so it stays right when commands and seats change. */
export const SCRIPTS = {
  bash: `_cotal_pi() {
  local choice
  COMPREPLY=()
  while IFS= read -r choice; do
    COMPREPLY+=("$(printf %q "$choice")")
  done < <(cotal-pi autocomplete --words -- "\${COMP_WORDS[@]:1:COMP_CWORD}" 2>/dev/null)
}
complete -o default -F _cotal_pi cotal-pi`,
  zsh: `_cotal_pi() {
  local -a choices
  choices=(\${(f)"$(cotal-pi autocomplete --words -- "\${(@)words[2,CURRENT]}" 2>/dev/null)"})
  compadd -a choices || _files
}
(( $+functions[compdef] )) || { autoload -Uz compinit && compinit }
compdef _cotal_pi cotal-pi`,
  fish: `function __cotal_pi_choices
  set -l current (commandline -ct)
  set -l choices (cotal-pi autocomplete --words -- (commandline -opc)[2..] "$current" 2>/dev/null)
  string join \\n -- $choices
  set -q choices[1]; or __fish_complete_path "$current"
end
complete -c cotal-pi -f -a '(__cotal_pi_choices)'`,
};

type Known = Pick<Command.Loadable, "id" | "flags" | "args" | "strict">;
type Slot = { name: string; options?: readonly string[] };

const TAKES_SEAT = new Set(["name", "seat", "target"]);

/** What the last of the words after `cotal-pi` may become. With no choice, the shell offers files. */
export async function choicesFor(
  words: readonly string[],
  commands: readonly Known[],
  seatNames: () => Promise<string[]>,
): Promise<string[]> {
  // Bash makes a word of the = in --flag=value, and leaves the backslashes in.
  const [id, ...before] = words.slice(0, -1).filter((word) => word !== "=");
  const typed = (words.at(-1) ?? "").replace(/\\(.)/g, "$1");
  const fitting = (choices: readonly string[]): string[] => choices.filter((each) => each.startsWith(typed)).sort();
  if (id === undefined || id === "help") return fitting(commands.map((command) => command.id));
  const command = commands.find((each) => each.id === id);
  if (!command) return [];
  const flags = Object.values(command.flags).filter(({ hidden }) => !hidden);
  const optionOf = (word?: string): Slot | undefined =>
    flags.find(({ name, type }) => type === "option" && word === `--${name}`);
  const option = optionOf(before.at(-1));
  if (!option && typed.startsWith("-")) return fitting([...flags.map(({ name }) => `--${name}`), "--help"]);
  const given = before.filter((word, index) => !word.startsWith("-") && !optionOf(before[index - 1]));
  const args: Slot[] = Object.values(command.args);
  const slot = option ?? args[given.length] ?? (command.strict === false && args.length === 1 ? args[0] : undefined);
  // The --name of a new seat must be no other's.
  if (!slot || !TAKES_SEAT.has(slot.name) || option?.name === "name") return fitting(slot?.options ?? []);
  return fitting((await seatNames()).filter((name) => !given.includes(name)));
}
