import { expect, test } from "vitest";
import { fits, type Likeness, mayUseSpare, spareEnv } from "../../src/pi/spare.ts";

const program = (real: string) => ({ path: real, real, foundIn: "/bin" });
const pair = {
  pi: program("/pi/cli.js"),
  node: program("/bin/node"),
  version: "1.11.0",
  ownPath: "/bin",
  searchPath: "/bin",
  fingerprint: "one",
};
const env = { HOME: "/home/ada", PATH: "/bin", ANTHROPIC_API_KEY: "sk-secret", NODE_AUTH_TOKEN: "npm-secret" };
const loaded = { node: "/bin/node", read: ["PATH", "CI", "A_TOKEN"] };
const spare = { pair, env: spareEnv(env, loaded.read) };
const seat = (more: object, otherPair: object = {}): Likeness => ({
  pair: { ...pair, ...otherPair },
  env: { ...env, ...more },
});

test("a spare is given only what matters while Pi loads, and never a secret", () => {
  const secrets = { A_TOKEN: "secret", DEBUG_DB: "postgres://ada:secret@localhost/db" };
  expect(spareEnv({ ...env, ...secrets, EDITOR: "vi" }, loaded.read)).toEqual({
    HOME: "/home/ada",
    PATH: "/bin",
  });
});

test("a spare fits a seat that differs only in what is read later", () => {
  expect(fits(spare, loaded, seat({ ANTHROPIC_API_KEY: "another", GREETING: "hello" }))).toBe(true);
});

test.each([
  ["a variable that was read while loading", seat({ CI: "true" })],
  ["a secret that was read while loading", seat({ A_TOKEN: "secret" })],
  ["a variable that Node reads at boot", seat({ NODE_EXTRA_CA_CERTS: "/ca.pem" })],
  ["another home", seat({ HOME: "/home/bob" })],
  ["an upgraded Pi or Node", seat({}, { fingerprint: "two" })],
  ["a Node that is a shim", seat({}, { node: program("/shims/node") })],
  ["spares turned off", seat({ COTAL_PI_SPARES: "off" })],
])("with %s the seat starts cold", (_, other) => {
  expect(fits(spare, loaded, other)).toBe(false);
});

test.each([
  ["NODE_OPTIONS", seat({ NODE_OPTIONS: "--require /hook.js" })],
  ["a compiled Pi", seat({}, { node: undefined })],
  ["the setting", seat({ COTAL_PI_SPARES: "False " })],
])("with %s no spare is made", (_, other) => {
  expect([mayUseSpare(seat({})), mayUseSpare(other)]).toEqual([true, false]);
});
