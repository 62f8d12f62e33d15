import { existsSync } from "node:fs";
import type { MeshChoice } from "../src/api/mesh-address.ts";
import type { OperatorMessage } from "../src/api/operator-message.ts";
import { BaseCommand } from "../src/terminal/base-command.ts";
import { meshFlags, sinceFlag } from "../src/terminal/flags.ts";
import { describe } from "../src/base/errors.ts";
import { asOperator, meshesOfSeats, meshForOperator, namesMesh } from "../src/local/operator-mesh.ts";
import { Operator } from "../src/local/operator.ts";
import { readOperatorInbox } from "../src/local/operator-inbox.ts";
import { inboxLine } from "../src/terminal/log-view.ts";
import { terminalWidth } from "../src/terminal/style.ts";

export default class Inbox extends BaseCommand {
  static override summary = "Show the messages that were sent to you, the operator";
  static override examples = ["<%= config.bin %> inbox --since 8h"];
  static override flags = { since: sinceFlag, ...meshFlags };

  async run(): Promise<{ messages: OperatorMessage[]; warnings: string[] }> {
    const { flags } = await this.parse(Inbox);
    const { home } = this.hosts;
    await this.hosts.revive();
    const warnings: string[] = [];
    // One mesh that is out of reach must not hide the mail from the others.
    const attempt = (choose: () => MeshChoice): Promise<unknown> =>
      this.#collect(choose).catch((error: unknown) => warnings.push(describe(error)));
    if (namesMesh(flags)) await this.#collect(() => meshForOperator(home, flags));
    else {
      await attempt(() => meshForOperator(home, flags));
      for (const mesh of meshesOfSeats(home, true)) await attempt(() => asOperator(home, mesh, flags));
    }
    const messages = readOperatorInbox(home).filter(({ at }) => Date.parse(at) >= (flags.since ?? 0));
    this.log(messages.map((message) => inboxLine(message, terminalWidth())).join("\n") || "No messages.");
    for (const warning of new Set(warnings)) this.caution(warning);
    return { messages, warnings: [...new Set(warnings)] };
  }

  async #collect(choose: () => MeshChoice): Promise<void> {
    const mesh = choose();
    if (mesh.kind === "local" && !existsSync(this.hosts.home.broker)) return;
    const operator = await Operator.join(this.hosts.home, () => this.hosts.address(mesh));
    await operator.collectMail().finally(() => operator.leave((message) => this.caution(message)));
  }
}
