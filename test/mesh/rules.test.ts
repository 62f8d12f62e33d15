import { expect, test } from "vitest";
import { describeMesh, isSameMesh } from "../../src/api/mesh-address.ts";
import { chooseMesh, type MeshOptions } from "../../src/config/mesh-choice.ts";
import { warningsForAsked, warningsForDoctor } from "../../src/mesh/streams.ts";
import { type Reader, readSpan } from "../../src/mesh/trim.ts";

const choose = (flags: MeshOptions, env = {}) => chooseMesh(flags, { COTAL_HOME: "/nonexistent", ...env }, "/here");

test("mail may go only as far as every reader of it has come, and never without an inbox", () => {
  const subject = "cotal.main.inst.local.ada.local.bob";
  const readThrough = (of: string, own: Reader[], others: Reader[]) => readSpan(of, own, others).through;
  const inbox = (floor: number, start = 1) => ({ filters: ["cotal.main.inst.local.ada.>"], start, floor });
  const other = (floor: number, ...filters: string[]) => ({ filters, start: 1, floor });
  expect(readThrough(subject, [inbox(9), inbox(7)], [])).toBe(7);
  expect(readThrough(subject, [inbox(9)], [other(3)])).toBe(3);
  expect(readThrough(subject, [inbox(9)], [other(4, "x.y", "cotal.*.inst.*.*.local.bob")])).toBe(4);
  expect(readThrough(subject, [inbox(9)], [other(0, "cotal.main.inst.*"), other(0, `${subject}.>`)])).toBe(9);
  expect(readThrough(subject, [], [other(9)])).toBe(0);
  expect(readSpan(subject, [inbox(9, 5)], [other(8)])).toEqual({ from: 5, through: 8 });
});

test.each<[MeshOptions, object, string]>([
  [{ server: "tls://a,b:1" }, {}, "tls://a:4222, tls://b:1 (space main)"],
  [{ link: "cotals://t@a/x" }, {}, "tls://a:4222 (space x)"],
  [{ server: "a" }, { COTAL_TLS_FIRST: "yes", COTAL_JS_DOMAIN: "hub" }, "tls://a:4222 (space main, domain hub)"],
  [{ server: "a" }, { COTAL_TLS_CERT: "c", COTAL_TLS_KEY: "k" }, "tls://a:4222 (space main)"],
  [{ server: "wss://a/nats,wss://[::1]:8443/" }, {}, "wss://a/nats, wss://[::1]:8443 (space main)"],
  [{ replicas: 1 }, {}, "the local mesh (space main)"],
])("%j with %j is shown as %s", (flags, env, shown) => {
  expect(describeMesh(choose(flags, env))).toBe(shown);
});

test.each<[MeshOptions, RegExp]>([
  [{ server: "wss://a,nats://b" }, /one kind/],
  [{ server: "wss://a,ws://b" }, /one kind/],
  [{ server: "wss://a/?token=s3cret" }, /cannot hold a secret/],
  [{ server: "ws://a", "tls-ca": "ca.pem" }, /wss:/],
  [{ server: "a", "tls-cert": "c.pem" }, /both/],
  [{ server: "a", "js-domain": "a.>" }, /one word/],
  [{ replicas: 3 }, /single broker/],
  [{ "js-domain": "hub" }, /local mesh/],
])("%j is refused", (flags, reason) => {
  expect(() => choose(flags)).toThrow(reason);
});

test("another number of replicas is the same mesh, and another domain is not", () => {
  expect(isSameMesh(choose({ server: "a" }), choose({ server: "b,a", replicas: 3 }))).toBe(true);
  expect(isSameMesh(choose({ server: "a" }), choose({ server: "a", "js-domain": "hub" }))).toBe(false);
});

test("one replica is warned of on a cluster only, and several always", () => {
  const kept = (replicas: number, isOnCluster = true) => [{ name: "DM_main", replicas, isOnCluster }];
  expect(warningsForDoctor(kept(1, false), true)).toEqual([]);
  expect(warningsForDoctor(kept(1), true)).toEqual([expect.stringContaining("only one node keeps DM_main")]);
  expect(warningsForDoctor(kept(3), true)).toEqual([expect.stringMatching(/peers may refuse.*event plane/)]);
  expect(warningsForAsked(kept(1), 3)).toEqual([expect.stringContaining("DM_main has 1")]);
  expect(warningsForAsked(kept(1), 1)).toEqual([]);
});
