import { expect, test } from "vitest";
import type { Mail } from "../../src/mail/mail.ts";
import { looping, parked } from "../../src/mail/set-aside.ts";
import { Spool } from "../../src/mail/spool.ts";
import { MeshLink } from "../../src/seat/mesh-link.ts";
import { testStore } from "../support/state.ts";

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
  const store = testStore();
  const entries = [...["a", "b", "c"].map((id) => parked(mail(id), "Refused", "", 0)), looping(mail("d"), 20, 0)];
  new Spool(store, "ada").record(entries.map((entry) => ({ type: "setAside", entry })));

  const link = new MeshLink({ home: store.home, store } as never, "ada", { queued: 0 }, {} as never);
  expect(await link.decide("release", { ids: ["a", "unknown"] })).toMatchObject([{ id: "a", outcome: "parked" }]);
  expect(await link.decide("dismiss", { ids: ["a", "b"] })).toMatchObject([{ id: "b" }]);
  expect(await link.decide("release", "looping")).toMatchObject([{ id: "d" }]);
  expect(link.queue).toMatchObject({ queued: 2, setAside: [{ id: "c" }] });
  const { held, finished } = new Spool(store, "ada").inbox;
  expect([...held.values()]).toEqual(["a", "d"].map((id) => ({ ...mail(id), chain: undefined, lease: undefined })));
  expect([...finished]).toEqual([["b", false]]);
});
