import { chmodSync, existsSync, readFileSync } from "node:fs";
import { dirname } from "node:path";
import { expect, test } from "vitest";
import { describeMesh } from "../../src/api/mesh-address.ts";
import type { MeshFlags } from "../../src/api/seat-options.ts";
import { absorbLaunchMaterial, writeLaunchMaterial } from "../../src/config/launch-material.ts";
import { formatLink, parseLink } from "../../src/config/link.ts";
import { chooseMesh } from "../../src/config/mesh-choice.ts";
import { testWorld } from "../support/test-world.ts";
import { recordMesh } from "../mesh/support/stand-in-cotal-up.ts";

// Nothing here dials: the addresses are only parsed.
test.each([
  ["cotal://host/main", { servers: ["nats://host:4222"], space: "main", tls: false }, []],
  [
    "cotals://a%2Fb@host:1/my%20team?channel=a,+b,",
    { servers: ["nats://host:1"], space: "my team", tls: true, token: "a/b" },
    ["a", "b"],
  ],
  [
    " cotal://me:p%40ss@[::1]:1/x/y?channel=a&channels=b\n",
    { servers: ["nats://[::1]:1"], space: "x", tls: false, user: "me", pass: "p@ss" },
    ["b"],
  ],
])("the link %j is read, and written back", (link, address, channels) => {
  expect(parseLink(link)).toEqual({ address, channels });
  expect(parseLink(formatLink(address)).address).toEqual(address);
});

test.each<[MeshFlags, RegExp, NodeJS.ProcessEnv?]>([
  [{ link: "nats://secret@host/main" }, /not a Cotal link/],
  [{ link: "cotal://secret@host" }, /not a Cotal link/],
  [{ link: "cotal://top/secret@host/main" }, /%2F/],
  [{ link: "cotal://secret%@host/main" }, /%25/],
  [{ server: "nats://me:secret@host" }, /cannot hold a secret/],
  [{ server: "http://host" }, /looks like nats:/],
  [{ server: "host", link: "cotal://host/main" }, /Give one/],
  [{ link: "cotal://secret@host/main", creds: "a.creds" }, /cannot be combined/],
  [{ creds: "a.creds" }, /need a mesh/],
  [{ server: "host" }, /true or false/, { COTAL_TLS: "maybe" }],
  [{}, /User-login auth/, { COTAL_BEARER_CMD: '["login"]' }],
])("%j is refused with the fix, and without the secret", async (flags, message, env) => {
  const world = await testWorld();
  const choose = () => chooseMesh(flags, { ...world.env, ...env }, world.cwd);
  expect(choose).toThrow(message);
  expect(choose).not.toThrow(/secret[@%]|:secret/);
});

test("flags beat variables, which beat what cotal up recorded, which beats the local mesh", async () => {
  const world = await testWorld();
  const choose = (flags: MeshFlags = {}, env = {}, cwd = world.cwd) =>
    describeMesh(chooseMesh(flags, { ...world.env, ...env }, cwd));
  expect(choose()).toBe("the local mesh (space main)");
  recordMesh(world, { space: "one", server: "nats://one:1", root: world.cwd });
  expect(choose({}, {}, "/")).toBe("nats://one:1 (space one)");
  world.write(
    "../.cotal/meshes/an%20older.json",
    JSON.stringify({ space: "an older", server: "nats://two:2", mode: "open" }),
  );
  expect(() => choose({}, {}, "/")).toThrow(/several meshes.*--space/);
  expect(choose({}, {}, `${world.cwd}/deep/inside`)).toBe("nats://one:1 (space one)");
  world.write("../.cotal/current-mesh", "an older\n");
  expect(choose()).toBe("nats://two:2 (space an older)");
  expect(choose({ space: "one" })).toBe("nats://one:1 (space one)");
  expect(choose({ space: "unrecorded" })).toBe("the local mesh (space unrecorded)");

  const COTAL_LINK = "cotal://linked:3/three";
  expect(choose({}, { COTAL_SERVERS: "a:1, b:2" })).toBe("nats://a:1, nats://b:2 (space demo)");
  expect(choose({}, { COTAL_LINK })).toBe("nats://linked:3 (space three)");
  expect(choose({}, { COTAL_LINK, COTAL_SERVERS: "a:1", COTAL_SPACE: "four" })).toBe("nats://a:1 (space four)");
  expect(choose({ server: "flag:5" }, { COTAL_LINK })).toBe("nats://flag:5 (space main)");
  expect(choose({ link: "cotal://flag:5/five" }, { COTAL_LINK, COTAL_SPACE: "four" })).toBe(
    "nats://flag:5 (space five)",
  );
});

test("a record's mode and TLS are honoured, and one that cannot be used is named", async () => {
  const world = await testWorld();
  const choose = () => chooseMesh({}, world.env, world.cwd);
  recordMesh(world, { space: "main", server: "nats://one:1", tlsRequired: true });
  expect(choose()).toMatchObject({ address: { tls: true, needsCreds: true } });
  recordMesh(world, { space: "main", server: "nats://one:1", mode: "user" });
  expect(choose).toThrow(/Mesh "main": User-login auth/);
  recordMesh(world, { space: "main", server: "http://one:1" });
  expect(choose).toThrow(/mesh record .*\.json: .*nats:/);
  recordMesh(world, { space: "main", server: "nats://one:1", tlsRequired: "yes" });
  expect(choose).toThrow(/mesh record .*\.json: .*tlsRequired/);
  world.write("../.cotal/meshes/a.json", JSON.stringify({ space: "", server: "nats://one:1" }));
  expect(choose).toThrow(/mesh record .*a\.json: its space/);
});

test("launch material is read once, and refused when it is exposed, damaged or contradicted", async () => {
  const world = await testWorld();
  const path = writeLaunchMaterial({ servers: "nats://one:1", creds: "/a.creds" });
  const text = readFileSync(path);
  const absorb =
    (file: string, env = {}) =>
    () =>
      absorbLaunchMaterial({ COTAL_LAUNCH_MATERIAL: file, ...env });
  expect(absorb(path, { COTAL_TOKEN: "t" })).toThrow("both set");
  expect(absorb(path)()).toEqual({ COTAL_SERVERS: "nats://one:1", COTAL_CREDS: "/a.creds" });
  expect(existsSync(dirname(path))).toBe(false);
  expect(absorb(path)).toThrow("serves one launch");
  const exposed = world.write("exposed.json", text);
  chmodSync(exposed, 0o640);
  expect(absorb(exposed)).toThrow("0600");
  expect(absorb(world.write("torn.json", '{"token": secret', 0o600))).toThrow(/^(?!.*secret).*not JSON/);
  expect(absorb(world.write("login.json", '{"userAuth": {}}', 0o600))).toThrow("(userAuth)");
});
