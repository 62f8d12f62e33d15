import { once } from "node:events";
import { type AddressInfo, connect, createServer } from "node:net";
import { expect, onTestFinished, test } from "vitest";
import { Disconnected, speakOver } from "../../src/daemon/protocol.ts";

test("a call fails as disconnected whether the daemon went away during it or before it", async () => {
  const server = createServer((socket) => socket.once("data", () => socket.destroy()));
  await once(server.listen(0, "127.0.0.1"), "listening");
  onTestFinished(() => void server.close());
  const api = speakOver<{ hello: () => void }>(connect((server.address() as AddressInfo).port, "127.0.0.1"), {});
  await expect(api.hello()).rejects.toBeInstanceOf(Disconnected);
  await expect(api.hello()).rejects.toBeInstanceOf(Disconnected);
});
