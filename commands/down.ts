import { BaseCommand } from "../src/terminal/base-command.ts";
import { withProgress } from "../src/terminal/progress.ts";

export default class Down extends BaseCommand {
  static override summary = "Stop every seat, the local broker and the daemon, keeping all state";

  async run(): Promise<{ stopped: string[] }> {
    await this.parse(Down);
    const stopped = await withProgress(this.jsonEnabled(), "Stopping", () => this.hosts.down());
    const which = stopped.length > 10 ? `${stopped.length} seats` : stopped.join(", ");
    this.log(stopped.length > 0 ? `Stopped ${which}. Resume with: cotal-pi up` : "Nothing is running.");
    return { stopped };
  }
}
