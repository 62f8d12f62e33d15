import { afterAll, beforeEach } from "vitest";
import type { DaemonApi } from "../../src/api/calls.ts";
import type { SeatStatus } from "../../src/api/status.ts";
import { connectTo } from "../../src/client/daemon-client.ts";
import { daemonSocket } from "../../src/daemon/protocol.ts";
import { Rig } from "../extension/rig.ts";
import type { BarePeer } from "../support/bare-peer.ts";
import { occurrences, until } from "../support/until.ts";
import { contextOf, World, type WorldOptions } from "../support/world.ts";

/** One seat, `ada`, and one bare peer, shared by the tests of a suite because a spawn takes seconds. */
export class Desk {
  world!: World;
  rig!: Rig;
  seat!: SeatStatus;
  peer!: BarePeer;

  constructor(options: WorldOptions, flags: string[] = [], arrange?: (world: World) => void) {
    let usable = false;
    beforeEach(async ({ onTestFailed }) => {
      if (!usable) {
        this.world = await World.create(options);
        this.rig = new Rig(this.world);
        arrange?.(this.world);
        await this.world.spawn("ada", ...flags);
        this.peer = await this.world.peer();
        usable = true;
      }
      // A case that fails can leave the seat in any state, and must not take the rest with it.
      onTestFailed(async () => {
        usable = false;
        await this.world.close();
      });
      this.seat = await this.until("idle");
      this.rig.reset();
    });
    afterAll(() => usable && this.world.close());
  }

  dm(text: string, fields?: Parameters<BarePeer["dm"]>[2]) {
    return this.peer.dm(this.seat, text, fields);
  }

  /** How often Pi has been restarted during this test, once all mail is done. */
  async restarts() {
    return (await this.drained()).restarts - this.seat.restarts;
  }

  unacked() {
    return this.peer.unacked(this.seat);
  }

  until(wanted: Parameters<World["untilSeat"]>[1]) {
    return this.world.untilSeat("ada", wanted);
  }

  /** Waits until the broker counts every DM as acknowledged and the seat is idle. */
  async drained() {
    const log = () => `every DM to be acknowledged\n${this.world.log("ada").slice(-2500)}`;
    await until(async () => (await this.unacked()) === 0, log);
    return this.until("idle");
  }

  presence(test: (presence: { status: string; condition?: { code: string } }) => boolean) {
    return until(
      async () => {
        const presence = await this.peer.presence(this.seat.principal);
        return presence && test(presence) && presence;
      },
      `presence ${String(test)}`,
    );
  }

  /** How often each of this case's requests held the text. */
  copies(text: string) {
    return this.rig.requests.map((request) => occurrences(contextOf(request), text));
  }

  /** What `attach` does with a typed line, without the cost of a CLI process. */
  async type(line: string) {
    const { id } = this.seat;
    await this.#ask((host) => (line === "/abort" ? host.abort({ id }) : host.prompt({ id, text: line })));
  }

  /** Has the model call a tool, and returns what the provider was then told. */
  async call(tool: string, args: object = {}) {
    const first = this.rig.requests.length;
    this.rig.moves.push({ call: [tool, args] });
    await this.dm(`Call ${tool}.`);
    const { messages } = await this.rig.request(first + 1);
    await this.drained();
    return messages.findLast(({ role }) => role === "tool")!.text;
  }

  /** Sends a DM behind whatever was sent before, and returns all that this case has shown the model. */
  async flush() {
    await this.dm("Flush.");
    await this.drained();
    return this.rig.requests.map(({ news }) => news).join("\n");
  }

  async kill() {
    const { pid } = await this.until((seat) => seat.pid);
    process.kill(pid!, "SIGKILL");
    return this.until((seat) => seat.pid && seat.pid !== pid && seat.state !== "starting");
  }

  async #ask(request: (host: DaemonApi) => unknown) {
    const host = (await connectTo(daemonSocket(this.world.home)))!;
    try {
      await request(host.api);
    } finally {
      host.socket.destroy();
    }
  }
}
