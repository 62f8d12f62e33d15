import type { CheckedOf } from "../api/commands.ts";
import { cliEntry } from "../base/package-files.ts";
import { lastingCommand } from "../process/programs.ts";
import type { Context } from "./daemon-client.ts";

export interface ServiceFacts {
  node: string;
  entry: string;
  home: string;
  path: string;
}

const SERVICE_LABEL = "cotal-pi";

/** The working directory is the root, where `up` finds no team file and so resumes the stopped seats. */
function systemdUnit(facts: ServiceFacts): string {
  const { home, path } = facts;
  const command = (verb: string): string =>
    lastingCommand(facts, verb)
      .map((word) => quote(word.replaceAll("$", "$$$$")))
      .join(" ");
  return `# Save as ~/.config/systemd/user/${SERVICE_LABEL}.service, then run:
#   systemctl --user enable --now ${SERVICE_LABEL} && loginctl enable-linger
[Unit]
Description=cotal-pi seats

[Service]
# The unit has no main process, so the seats outlive a daemon that dies or is replaced.
Type=oneshot
RemainAfterExit=yes
# One Pi that is killed for memory must not stop the others.
OOMPolicy=continue
WorkingDirectory=/
Environment=${quote(`COTAL_PI_HOME=${home}`)}
Environment=${quote(`PATH=${path}`)}
# The dash keeps one seat that cannot start from ending the others.
ExecStart=-${command("up")}
ExecReload=${command("reload")}
ExecStop=${command("down")}

[Install]
WantedBy=default.target
`;
}

export function launchdPlist(facts: ServiceFacts): string {
  const { home, path } = facts;
  const text = (value: string): string =>
    `<string>${value.replace(/[&<>]/g, (character) => `&#${character.charCodeAt(0)};`)}</string>`;
  return `<?xml version="1.0" encoding="UTF-8"?>
<!-- Save as ~/Library/LaunchAgents/${SERVICE_LABEL}.plist. It runs at each login. -->
<plist version="1.0">
<dict>
  <key>Label</key>${text(SERVICE_LABEL)}
  <key>ProgramArguments</key>
  <array>${lastingCommand(facts, "up").map(text).join("")}</array>
  <key>EnvironmentVariables</key>
  <dict>
    <key>COTAL_PI_HOME</key>${text(home)}
    <key>PATH</key>${text(path)}
  </dict>
  <key>WorkingDirectory</key>${text("/")}
  <key>RunAtLoad</key><true/>
  <key>AbandonProcessGroup</key><true/>
</dict>
</plist>
`;
}

/** systemd reads C escapes inside double quotes, as JSON writes them, and expands % everywhere. */
function quote(word: string): string {
  return JSON.stringify(word).replaceAll("%", "%%");
}

export async function service(
  { home, env }: Context,
  { kind = process.platform === "darwin" ? "launchd" : "systemd" }: CheckedOf<"service"> = {},
): Promise<{ kind: string; text: string }> {
  const facts = { node: process.execPath, entry: cliEntry(), home: home.root, path: env.PATH ?? "" };
  return { kind, text: kind === "launchd" ? launchdPlist(facts) : systemdUnit(facts) };
}
