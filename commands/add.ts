import { Args } from "@oclif/core";
import type { Added, SkippedItem } from "../src/api/backlog.ts";
import { commandLine } from "../src/api/command-line.ts";
import { COMMANDS } from "../src/api/commands.ts";
import { counted } from "../src/base/text.ts";
import { BaseCommand, flagsOf } from "../src/terminal/base-command.ts";
import { table } from "../src/terminal/layout.ts";
import { oneLine, terminalWidth } from "../src/terminal/style.ts";
import { brief } from "../src/terminal/views/tasks.ts";

const MAX_NAMED = 10;
const REASONS: Record<SkippedItem["reason"], string> = {
  known: "already added",
  closed: "checked or closed",
  repeated: "listed twice",
  note: "with no checkbox or no title",
};

export default class Add extends BaseCommand {
  static override summary = "Add the items of a backlog as tasks, and skip those that were added before";
  static override examples = [
    "<%= config.bin %> add BACKLOG.md",
    "<%= config.bin %> add Jira.csv --to @builder --dry-run",
    "gh issue list --state all --limit 1000 --json number,title,body,state | <%= config.bin %> add -",
  ];
  static override args = {
    file: Args.string({
      description: "A Markdown list, JSON, JSON Lines or CSV, or - to read it from stdin",
      required: true,
      ignoreStdin: true,
    }),
  };
  static override flags = flagsOf(COMMANDS.add);

  async run(): Promise<Added> {
    const { args, flags } = await this.parse(Add);
    const result = await this.client.add(args.file === "-" ? process.stdin : args.file, flags);
    if (this.jsonEnabled()) return result;
    const { to, format, added, skipped } = result;
    const isDry = flags["dry-run"] === true;
    if (isDry) this.log(oneLine(`Read as ${format}.`));
    if (isDry && added.length > 0) {
      const rows = added.map(({ line, key, after, text }) => [
        String(line),
        oneLine(key),
        oneLine(after.join(" ")) || "-",
        brief(text, 120),
      ]);
      this.log(table([["LINE", "KEY", "AFTER", "TEXT"], ...rows], terminalWidth()).join("\n"));
    }
    const waiting = added.filter(({ after }) => after.length > 0).length;
    const detail = waiting > 0 ? `, ${waiting} of them after others` : "";
    const what = `${isDry ? "Would add" : "Added"} ${counted(added.length, "task")} for ${to}${detail}.`;
    this.log(oneLine(added.length > 0 ? what : "There is nothing new to add."));
    for (const [reason, items] of Map.groupBy(skipped, (item) => item.reason)) {
      const names = items.slice(0, isDry ? undefined : MAX_NAMED).map(({ key, line }) => key ?? `line ${line}`);
      const more = items.length > names.length ? ` and ${items.length - names.length} more` : "";
      this.log(oneLine(`Skipped ${items.length} ${REASONS[reason]}: ${names.join(", ")}${more}.`));
    }
    if (!isDry && added.length > 0) this.log(`Follow them with: ${commandLine("tasks")}`);
    return result;
  }
}
