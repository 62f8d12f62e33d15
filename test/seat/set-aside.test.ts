import { mkdirSync, mkdtempSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { expect, onTestFinished, test } from "vitest";
import { locateHome } from "../../src/config/home.ts";
import type { Mail } from "../../src/mailbox/mail.ts";
import { looping, parked } from "../../src/mailbox/set-aside.ts";
import { Spool } from "../../src/mailbox/spool.ts";
import { MeshLink } from "../../src/seat/mesh-link.ts";
import { seatPaths } from "../../src/seat/store.ts";

const mail = (id: string): Mail => ({
  id,
  key: id,
  ts: 0,
  receivedAt: 0,
  from: { id: "local.bob", name: "bob" },
  route: { kind: "dm", to: "local.ada" },
  lane: "direct",
  text: "Hello",
  chain: 21,
  lease: { source: "inbox", handle: "spent", created: "" },
});

test("mail is released and dismissed on the disk while its seat is off the mesh", async () => {
  const folder = mkdtempSync(join(tmpdir(), "cotal-pi-aside-"));
  onTestFinished(() => rmSync(folder, { recursive: true }));
  const home = locateHome({ COTAL_PI_HOME: folder });
  const paths = seatPaths(home, "ada");
  mkdirSync(paths.folder, { recursive: true });
  const entries = [...["a", "b", "c"].map((id) => parked(mail(id), "Refused", "", 0)), looping(mail("d"), 20, 0)];
  new Spool(paths.spool).record(entries.map((entry) => ({ type: "setAside", entry })));

  const link = new MeshLink({ home } as never, paths, { queued: 0 }, {} as never);
  expect(await link.decide("release", { ids: ["a", "unknown"] })).toMatchObject([{ id: "a", outcome: "parked" }]);
  expect(await link.decide("dismiss", { ids: ["a", "b"] })).toMatchObject([{ id: "b" }]);
  expect(await link.decide("release", "looping")).toMatchObject([{ id: "d" }]);
  expect(link.queue).toMatchObject({ queued: 2, setAside: [{ id: "c" }] });
  const { held, finished } = new Spool(paths.spool).inbox;
  expect([...held.values()]).toEqual(["a", "d"].map((id) => ({ ...mail(id), chain: undefined, lease: undefined })));
  expect([...finished]).toEqual([["b", false]]);
});
