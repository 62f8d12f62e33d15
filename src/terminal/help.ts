import { type Command, Help } from "@oclif/core";
import { COMMANDS_BY_JOB } from "../api/commands.ts";
import { refuseCommand } from "./unknown-command.ts";

/** Lists the commands by their job, where oclif would list them by the alphabet. */
export default class HelpByJob extends Help {
  override async showHelp(argv: string[]): Promise<void> {
    const [id] = argv;
    if (id && !id.startsWith("-") && !this.config.findCommand(id))
      return refuseCommand(id, this.config.commandIDs, argv);
    return super.showHelp(argv);
  }

  protected override formatCommands(commands: Command.Loadable[]): string {
    const width = Math.max(...commands.map(({ id }) => id.length));
    const sections = Object.entries(COMMANDS_BY_JOB).map(([job, ids]) => {
      const members = ids.flatMap((id) => commands.filter((command) => command.id === id));
      const rows = members.map((command) => [command.id.padEnd(width), this.summary(command)]);
      return this.section(job, this.renderList(rows, { spacer: "\n", indentation: 2 }));
    });
    return sections.join("\n\n");
  }
}
