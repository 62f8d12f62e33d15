import { BaseCommand } from "../src/terminal/base-command.ts";
import { meshFlags } from "../src/terminal/flags.ts";
import { formatLink } from "../src/config/link.ts";
import { versionWarning } from "../src/daemon/broker-binary.ts";
import { meshForLink } from "../src/local/operator-mesh.ts";

// Time to paste the link into another terminal.
const KEEP_BROKER_MS = 600_000;

export default class Link extends BaseCommand {
  static override summary = "Print the link with which another peer joins the mesh. It holds the token";
  static override examples = ["COTAL_LINK=$(<%= config.bin %> link) COTAL_NAME=me pi"];
  static override flags = meshFlags;

  async run(): Promise<{ link: string; space: string; servers: string[]; warnings: string[] }> {
    const { flags } = await this.parse(Link);
    const mesh = meshForLink(this.hosts.home, flags);
    await this.hosts.revive();
    const { address, version } =
      mesh.kind === "local" ? await this.hosts.localMesh(mesh.space, KEEP_BROKER_MS) : { ...mesh, version: undefined };
    const warnings = [
      version && versionWarning(version),
      (address.creds ?? address.needsCreds) && "The mesh is authenticated, so each peer also needs its own creds.",
    ].flatMap((text) => text || []);
    const link = formatLink(address);
    this.log(link);
    for (const warning of warnings) this.caution(warning);
    return { link, space: address.space, servers: address.servers, warnings };
  }
}
