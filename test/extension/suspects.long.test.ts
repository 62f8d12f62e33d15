import { appendFileSync } from "node:fs";
import { join } from "node:path";
import { execa } from "execa";
import { expect, test } from "vitest";
import { openChannel } from "../../src/base/call-channel.ts";
import { type BeginOptions, type ExtensionApi, LINK_NAME } from "../../src/tools/port.ts";
import { testWorld } from "../support/test-world.ts";
import { occurrences, until } from "../support/until.ts";
import { contextOf, PI_VERSIONS, ROOT, type World } from "../support/world.ts";

/** Stands in for a supervisor and its mailbox. Each message's key is also its text. */
class Host {
  readonly read: string[] = [];
  waiting = ["first-mail", "killer-mail", "last-mail"];
  inFlight: string[] = [];
  #isolated: string[] = [];
  #batches = 0;

  /** Runs one Pi until it dies. */
  async run(world: World, options: Partial<BeginOptions>) {
    const session = join(world.dir, "session.jsonl");
    // Pi writes each entry at once only to a file that is already there.
    appendFileSync(session, "");
    const args = ["--mode", "rpc", "--session", session, "--extension", join(ROOT, "dist/managed.mjs")];
    const pi = execa("pi", args, { env: world.env, cwd: world.cwd, extendEnv: false, reject: false });
    const release = (keys: string[]) => (this.inFlight = this.inFlight.filter((key) => !keys.includes(key)));
    const api = {
      hello: () => link.remote.begin({ retryDelayMs: 10, dispatchTimeoutMs: 0, ...options }),
      open: ({ inFlight }: { inFlight: string[] }) => (this.inFlight = inFlight),
      next: (moment: string) => this.#take() ?? (moment === "idle" ? new Promise(() => {}) : undefined),
      commit: (keys: string[]) => {
        this.read.push(...keys);
        release(keys);
      },
      isolate: (keys: string[]) => release((this.#isolated = keys)),
      release,
      report: () => {},
      progress: () => {},
    };
    const send = (line: string) =>
      pi.stdin.write(`${JSON.stringify({ type: "prompt", message: `/${LINK_NAME} ${line}` })}\n`);
    const link = openChannel<ExtensionApi>(api, send, ["begin"]);
    pi.stdin.on("error", () => {});
    for await (const line of pi) {
      const { statusKey, statusText } = JSON.parse(line);
      if (statusKey === LINK_NAME) void link.receive(statusText);
    }
  }

  #take() {
    const due = this.waiting.filter((key) => !this.inFlight.includes(key) && !this.read.includes(key));
    const suspect = due.find((key) => this.#isolated.includes(key));
    const keys = suspect ? [suspect] : due;
    const id = `b${++this.#batches}`;
    this.inFlight = [...this.inFlight, ...keys];
    return keys.length > 0 ? { id, keys, text: `(batch ${id}) ${keys.join(" ")}` } : undefined;
  }
}

test.each(PI_VERSIONS)(
  "on Pi %s a supervisor can single out the message that kills Pi, and leave it out",
  async (pi) => {
    const world = await testWorld({ pi });
    world.script = ({ news }) =>
      news.includes("killer-mail") ? { call: ["bash", { command: "sleep 0.3; kill -9 $PPID" }] } : { say: "Done." };
    const host = new Host();
    await host.run(world, {});
    expect(host.inFlight).toHaveLength(3);
    await host.run(world, { suspects: host.inFlight });
    expect([host.read, host.inFlight]).toEqual([["first-mail"], ["killer-mail"]]);

    host.waiting = ["last-mail"];
    const last = host.run(world, { leaveOut: ["killer-mail"] });
    await until(() => host.read.includes("last-mail"));
    const context = contextOf(world.requests.at(-1));
    expect(["first", "killer", "last"].map((name) => occurrences(context, `${name}-mail`))).toEqual([1, 0, 1]);
    expect(world.requests).toHaveLength(4);
    await world.killAll();
    await last;
  },
);
