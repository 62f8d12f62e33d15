import { once } from "node:events";
import { type AddressInfo, connect, createServer } from "node:net";
import { join } from "node:path";
import { expect, onTestFinished, test } from "vitest";
import { mayLeadTo, openProxy, SOCKET_NAME } from "../../../src/process/sandbox/proxy.ts";
import { scratch } from "../../git/repository.ts";

test.each([
  ["203.0.113.9", true],
  ["10.1.2.3", true],
  ["2001:db8::1", true],
  ["127.0.0.1", false],
  ["127.8.9.1", false],
  ["0.0.0.0", false],
  ["169.254.7.7", false],
  ["::1", false],
  ["::", false],
  ["fe80::7", false],
  ["::ffff:127.0.0.1", false],
  ["192.0.2.5", false],
])("an allowed name may lead to %s: %s", (address, isAllowed) => {
  expect(mayLeadTo(["cache.test"], "cache.test", 443, address, ["192.0.2.5"])).toBe(isAllowed);
});

test("a name may lead to this machine where that was asked for", () => {
  expect(mayLeadTo(["cache.test", "127.0.0.1:443"], "cache.test", 443, "127.0.0.1", [])).toBe(true);
  expect(mayLeadTo(["cache.test", "127.0.0.1:80"], "cache.test", 443, "127.0.0.1", [])).toBe(false);
  expect(mayLeadTo(["localhost:80"], "localhost", 80, "::1", [])).toBe(true);
});

test.each([
  ["http", (first: Buffer) => first.toString().startsWith("CONNECT cache.test:443") && first.includes(btoa("me:hush"))],
  ["https", (first: Buffer) => first[0] === 0x16 && !first.includes(btoa("me:hush"))],
])("the person's own %s proxy is spoken to in its scheme", async (scheme, isRight) => {
  const upstream = createServer();
  await once(upstream.listen(0, "127.0.0.1"), "listening");
  const HTTPS_PROXY = `${scheme}://me:hush@127.0.0.1:${(upstream.address() as AddressInfo).port}`;
  const proxy = await openProxy(scratch(), ["cache.test"], { HTTPS_PROXY });
  const client = connect(join(proxy.folder, SOCKET_NAME)).resume();
  client.write("CONNECT cache.test:443 HTTP/1.1\r\nHost: cache.test:443\r\n\r\n");
  const [socket] = await once(upstream, "connection");
  onTestFinished(() => {
    for (const each of [client, socket]) each.destroy();
    for (const each of [upstream, proxy]) each.close();
  });
  expect(isRight((await once(socket, "data"))[0])).toBe(true);
});
