import { MANAGED_FOLDERS, OLDEST_NODE, SYSTEM_FOLDERS } from "../pi/programs.ts";

export interface ServiceFacts {
  node: string;
  entry: string;
  home: string;
  path: string;
}

const SERVICE_LABEL = "cotal-pi";

// Takes the Node and the entry file of today, which an upgrade may remove, and a command. It runs that with the first Node
// that works. Under a version manager cotal-pi moves with Node, so it is looked for again too.
const LAUNCHER = [
  "node=$1 entry=$2; shift 2; IFS=:",
  `for folder in "\${node%/*}" $PATH ${MANAGED_FOLDERS.map((folder) => `"$HOME"/${folder.replace(" ", "' '")}`).join(" ")} ${SYSTEM_FOLDERS.join(" ")}`,
  `do "$folder/node" -e 'process.exit(+(process.versions.node.localeCompare("${OLDEST_NODE}","en",{numeric:true})<0))' 2>/dev/null || continue`,
  '[ -f "$entry" ] && PATH=$PATH:$folder exec "$folder/node" "$entry" "$@"',
  'found=$(PATH=$folder:$PATH && command -v cotal-pi) && PATH=$folder:$PATH exec "$found" "$@"',
  "missing=cotal-pi; done",
  `echo "Cannot find \${missing:-Node ${OLDEST_NODE} or newer}. Install it, then save the service again with: cotal-pi service" >&2; exit 127`,
].join("; ");

/** The command line that a service manager runs. */
export function serviceCommand({ node, entry }: ServiceFacts, verb: string): string[] {
  return ["/bin/sh", "-c", LAUNCHER, SERVICE_LABEL, node, entry, verb];
}

/** The working directory is the root, where `up` finds no team file and so resumes the stopped seats. */
export function systemdUnit(facts: ServiceFacts): string {
  const { home, path } = facts;
  const command = (verb: string): string =>
    serviceCommand(facts, verb)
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
  <array>${serviceCommand(facts, "up").map(text).join("")}</array>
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
