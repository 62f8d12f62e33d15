import { Flags } from "@oclif/core";
import { BaseCommand } from "../src/terminal/base-command.ts";
import { cliEntry } from "../src/base/package-files.ts";
import { launchdPlist, systemdUnit } from "../src/local/service-unit.ts";

export default class Service extends BaseCommand {
  static override summary = "Print a systemd user unit or a launchd plist that brings the seats back at boot";
  static override examples = ["<%= config.bin %> service > ~/.config/systemd/user/cotal-pi.service"];
  static override flags = {
    kind: Flags.option({ summary: "The service manager (this system's)", options: ["systemd", "launchd"] as const })(),
  };

  async run(): Promise<{ kind: string; text: string }> {
    const { flags } = await this.parse(Service);
    const kind = flags.kind ?? (process.platform === "darwin" ? "launchd" : "systemd");
    const facts = {
      node: process.execPath,
      entry: cliEntry(),
      home: this.hosts.home.root,
      path: process.env.PATH ?? "",
    };
    const text = kind === "launchd" ? launchdPlist(facts) : systemdUnit(facts);
    this.log(text.trimEnd());
    return { kind, text };
  }
}
