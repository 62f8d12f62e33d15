import { join } from "node:path";
import { afterAll, beforeAll, onTestFinished } from "vitest";
import { completeIdentity } from "../../src/api/identity.ts";
import { composeProfile } from "../../src/config/profile.ts";
import { Mailbox, type MailboxOptions } from "../../src/mail/mailbox.ts";
import { Notices } from "../../src/mail/notices.ts";
import { Spool } from "../../src/mail/spool.ts";
import { Connection } from "../../src/mesh/connection.ts";
import type { BarePeer } from "../support/bare-peer.ts";
import { type Broker, startBroker } from "../support/broker.ts";
import { testStore } from "../support/state.ts";
import { World } from "../support/world.ts";

/** A mailbox with a real spool in the test's own process, where the test plays the session. */
async function openMailbox(
  world: World,
  connection: Connection,
  identity = completeIdentity(),
  options: Partial<MailboxOptions> = {},
) {
  const warnings: string[] = [];
  const mailbox = new Mailbox({
    connection,
    identity,
    profile: composeProfile("ada", []),
    store: options.store ?? new Spool(testStore(), identity.actor),
    bodyFolder: join(world.dir, identity.actor),
    warn: (message) => warnings.push(message),
    onSetAside: () => void notices.sendOwed(),
    ...options,
  });
  const notices = new Notices(mailbox, (message) => warnings.push(message));
  void notices.sendOwed();
  onTestFinished(() => (notices.close(), mailbox.close()));
  await mailbox.peer.joined();
  /** Finishes batches until one holds `last`, and returns the text of them all. */
  const readUntil = async (last: string) => {
    const texts: string[] = [];
    while (!texts.at(-1)?.includes(last)) {
      const { keys, text } = (await mailbox.next("idle"))!;
      mailbox.markRead(keys);
      texts.push(text);
    }
    return texts.join("\n");
  };
  return { mailbox, identity, warnings, readUntil, principal: mailbox.principal, lifecycleUid: identity.lifecycleUid };
}

/** One broker and one bare peer, shared by the tests of a file. */
export class PostOffice {
  world!: World;
  broker!: Broker;
  peer!: BarePeer;

  constructor() {
    beforeAll(async () => {
      this.world = await World.create();
      this.broker = await startBroker(this.world);
      this.peer = await this.world.peer({ servers: this.broker.host });
    });
    afterAll(() => this.world.close());
  }

  connect() {
    const address = { space: "main", servers: [this.broker.url], tls: false };
    const connection = new Connection(() => address, { name: "ada", actor: "ada" });
    onTestFinished(() => connection.close());
    return connection;
  }

  open(options: Partial<MailboxOptions> = {}) {
    return openMailbox(this.world, this.connect(), options.identity, options);
  }
}
