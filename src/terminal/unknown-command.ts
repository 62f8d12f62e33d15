import { diff } from "node:util";
import { Errors, type Hook } from "@oclif/core";
import { commandLine } from "../api/command-line.ts";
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
// A wrong letter and two swapped ones each count as two edits.
const MAX_EDITS = 2;
const MAX_CHARS = 40;

export function suggestionsFor(typed: string, ids: readonly string[]): string[] {
  const word = typed.toLowerCase().slice(0, MAX_CHARS);
  const edits = (id: string): number => diff(word, id).filter(([change]) => change !== 0).length;
  const near = ids.filter((id) => edits(id) <= MAX_EDITS || (word.length > 1 && id.startsWith(word)));
  const fewest = Math.min(...near.map(edits));
  return ALIKE.get(word)?.filter((id) => ids.includes(id)) ?? near.filter((id) => edits(id) === fewest);
}

export function unknownCommand(typed: string, ids: readonly string[]): Error {
  const near = new Intl.ListFormat("en-GB", { type: "disjunction" }).format(suggestionsFor(typed, ids));
  const hint = near ? ` Did you mean ${near}?` : "";
  return new Errors.CLIError(
    `There is no command "${oneLine(typed)}".${hint}\nList them with: ${commandLine("--help")}`,
  );
}

const commandNotFound: Hook.CommandNotFound = async ({ id, config }) => {
  throw unknownCommand(id, config.commandIDs);
};
export default commandNotFound;
