import type { Hook } from "@oclif/core";
import { commandLine } from "../api/command-line.ts";
import { nearWords, offering } from "../base/text.ts";
import { showProblem } from "./failure.ts";
import { oneLine } from "./style.ts";

// What other supervisors call the same thing.
const ALIKE = new Map(
  Object.entries({
    start: ["up", "spawn"],
    stop: ["pause", "down", "retire"],
    kill: ["retire"],
    rm: ["retire"],
    ps: ["status"],
    ls: ["status"],
    list: ["status"],
    completion: ["autocomplete"],
  }),
);

export function suggestionsFor(typed: string, ids: readonly string[]): string[] {
  return ALIKE.get(typed.toLowerCase())?.filter((id) => ids.includes(id)) ?? nearWords(typed, ids);
}

export function refuseCommand(typed: string, ids: readonly string[], argv: readonly string[]): void {
  const hint = typed.startsWith("-") ? " Flags come after the command." : offering(suggestionsFor(typed, ids));
  const message = `There is no command "${oneLine(typed)}".${hint}\nList them with: ${commandLine("--help")}`;
  showProblem({ code: "usage", message }, [typed, ...argv].includes("--json"));
}

const commandNotFound: Hook.CommandNotFound = async ({ id, config, argv = [] }) =>
  refuseCommand(id, config.commandIDs, argv);
export default commandNotFound;
