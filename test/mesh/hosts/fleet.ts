import { once } from "node:events";
import { type AddressInfo, connect as connectSocket, createServer, type Socket } from "node:net";
import { Kvm } from "@nats-io/kv";
import type { World } from "../../support/world.ts";

/** A host's line to the broker, which a test can cut, or stall when some text is on its way from the broker. */
export async function cableTo(world: World, port: number) {
  const sockets = new Set<Socket>();
  let isCut = false;
  let stall: { text: string; begun: (resume: () => void) => void } | undefined;
  let trap: { text: string; sprung: () => void } | undefined;
  const server = createServer((near) => {
    if (isCut) return void near.destroy();
    const far = connectSocket(port, "127.0.0.1");
    near.on("data", (bytes) => {
      if (!trap || !bytes.includes(trap.text)) return;
      cut();
      trap.sprung();
      trap = undefined;
    });
    far.on("data", (bytes) => {
      if (!stall || !bytes.includes(stall.text)) return;
      near.cork();
      stall.begun(() => near.uncork());
      stall = undefined;
    });
    for (const [one, other] of [
      [near, far],
      [far, near],
    ] as const) {
      sockets.add(one);
      one
        .on("error", () => other.destroy())
        .on("close", () => other.destroy())
        .pipe(other);
    }
  });
  await once(server.listen(0, "127.0.0.1"), "listening");
  const cut = () => {
    isCut = true;
    for (const socket of sockets) socket.destroy();
  };
  world.onClose(() => (cut(), server.close()));
  return {
    url: `nats://127.0.0.1:${(server.address() as AddressInfo).port}`,
    cut,
    mend: () => void (isCut = false),
    /** Cuts the line when some text is on its way to the broker, which never gets it. */
    cutAtSending: (text: string) => new Promise<void>((sprung) => (trap = { text, sprung })),
    stallAt: (text: string) => new Promise<() => void>((begun) => (stall = { text, begun })),
  };
}

/** Shortens the minute after which a silent host is away, as an operator could. */
export async function setAway(peer: Awaited<ReturnType<World["peer"]>>, seconds: number, space = "main") {
  const bucket = await new Kvm(peer.js).create(`cotalpi_hosts_${space}`, { history: 1 });
  await bucket.put("away", String(seconds));
  return bucket;
}
