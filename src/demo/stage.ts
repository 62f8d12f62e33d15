import { mkdirSync, mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { execa } from "execa";
import { PERSONAS } from "./cast.ts";

/** A throwaway home in which the demo runs the real commands. */
export class Stage {
  readonly #cli: string;
  readonly #folder = mkdtempSync(join(tmpdir(), "cotal-pi-demo-"));
  readonly #env: NodeJS.ProcessEnv;
  readonly #running = new Set<Promise<unknown>>();

  /** With a `provider`, Pi gets an agent folder that knows only that one. Without, it uses the person's own. */
  constructor(cli: string, provider: object | undefined) {
    this.#cli = cli;
    const inherited = Object.entries(process.env).filter(([name]) => !name.startsWith("COTAL_"));
    this.#env = {
      ...Object.fromEntries(inherited),
      COTAL_PI_HOME: join(this.#folder, "home"),
      COTAL_HOME: join(this.#folder, "cotal"),
    };
    for (const [name, body] of Object.entries(PERSONAS))
      writeFileSync(join(this.#folder, `${name}.md`), `---\nname: ${name}\n---\n${body}\n`);
    if (!provider) return;
    const agent = join(this.#folder, "pi");
    mkdirSync(agent);
    writeFileSync(join(agent, "models.json"), JSON.stringify({ providers: { scripted: provider } }));
    Object.assign(this.#env, {
      PI_CODING_AGENT_DIR: agent,
      PI_OFFLINE: "1",
      PI_TELEMETRY: "0",
      PI_SKIP_VERSION_CHECK: "1",
    });
  }

  /** Commands are detached from the terminal, so that Ctrl-C never leaves one half done. */
  async run<T>(args: string[], cancelSignal?: AbortSignal): Promise<T> {
    const options = {
      cwd: this.#folder,
      env: this.#env,
      extendEnv: false,
      stdin: "ignore",
      detached: true,
      reject: false,
      cancelSignal,
    } as const;
    const command = execa(process.execPath, [this.#cli, ...args, "--json"], options);
    this.#running.add(command);
    const { stdout, stderr, failed } = await command;
    this.#running.delete(command);
    cancelSignal?.throwIfAborted();
    if (failed) throw new Error(stdout ? JSON.parse(stdout).error.message : stderr);
    return JSON.parse(stdout);
  }

  async strike(): Promise<void> {
    await Promise.all(this.#running);
    await this.run(["down"]);
    rmSync(this.#folder, { recursive: true, force: true });
  }
}
