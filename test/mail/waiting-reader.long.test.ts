import { expect, test } from "vitest";
import { PostOffice } from "./post-office.ts";

const office = new PostOffice();

test("a waiting reader gets its batch although the news of that batch marks the seat as working", async () => {
  const ada = await office.open({ onBatch: () => ada.mailbox.report({ status: "working" }) });
  const waiting = ada.mailbox.next("idle");
  const id = await office.peer.dm(ada, "Just after a slash command");
  expect((await waiting)?.keys).toEqual([id]);
});
