import { existsSync } from "node:fs";
import { userInfo } from "node:os";
import { join, resolve } from "node:path";
import type { ExtensionAPI, ExtensionContext } from "@earendil-works/pi-coding-agent";
import * as v from "valibot";
import { Name } from "../api/grammar.ts";
import { completeIdentity, Identity } from "../api/identity.ts";
import type { MeshAddress } from "../api/mesh-address.ts";
import { describe, type Warn } from "../base/errors.ts";
import { within } from "../base/time.ts";
import { locateHome } from "../config/home.ts";
import { absorbLaunchMaterial } from "../config/launch-material.ts";
import { meshFromVariables } from "../config/mesh-choice.ts";
import { readPersona } from "../config/persona.ts";
import { composeProfile, layerFromVariables, meshDefaults, type Profile, variable } from "../config/profile.ts";
import { Inbox } from "../mail/inbox.ts";
import { Mailbox } from "../mail/mailbox.ts";
import { Notices } from "../mail/notices.ts";
import type { MailPort } from "../mail/port.ts";
import { Preferences } from "../mail/spool-lines.ts";
import { callTool } from "../mail/tools/tool-calls.ts";
import { Connection } from "../mesh/connection.ts";
import { GuestInbox } from "./guest-inbox.ts";

export interface StandaloneConfig {
  address: MeshAddress;
  identity: Partial<Identity>;
  profile: Profile;
  warning?: string;
}

const IDENTITY_AND_SECRETS =
  /^COTAL_(?:NAME|AGENT_FILE|LINK|ID|LIFECYCLE_UID|TOKEN|CREDS|LAUNCH_MATERIAL|CONTROL_\w+)$/;

/** Reads an unmanaged Pi's identity and removes it from `env`, so that neither its shell nor a nested Pi inherits it. */
export function takeStandaloneConfig(given: NodeJS.ProcessEnv, cwd: string): StandaloneConfig {
  const isLaunched = Boolean(given.COTAL_LAUNCH_MATERIAL);
  const env = absorbLaunchMaterial({ ...given });
  for (const name of Object.keys(given)) if (IDENTITY_AND_SECRETS.test(name)) delete given[name];
  const personaFile = env.COTAL_AGENT_FILE?.trim();
  const persona = personaFile ? readPersona(resolve(cwd, personaFile)) : undefined;
  const { address, channels } = meshFromVariables(env, cwd);
  const { identity, layer } = meshDefaults(env, { creds: address.creds, channels });
  // Creds look the same for a role that an agent may only hand on.
  if (isLaunched) layer.role = undefined;
  const name = variable(env, "COTAL_NAME", Name) ?? persona?.name ?? userInfo().username;
  const limits = [
    ...(["tools", "disallowedTools", "thinking"] as const).filter((key) => persona?.[key]),
    ...(persona?.ignored ?? []),
  ];
  const warning =
    limits.length > 0
      ? `A Pi that you run yourself does not apply these keys of ${personaFile}: ${limits.join(", ")}. Use Pi's own flags, such as --tools.`
      : undefined;
  return { address, identity, profile: composeProfile(name, [layerFromVariables(env), persona, layer]), warning };
}

const PEER_ENTRY = "cotal-peer";
const LEAVE_MS = 1000;
// Time for the acknowledgement of read mail to reach the broker.
const CATCH_UP_MS = 1000;
const Saved = v.object({
  sessionId: v.string(),
  name: v.string(),
  identity: Identity,
  preferences: Preferences,
});

/** An unmanaged Pi on the mesh. It has no spool: its identity and choices are kept in the session, its mail in the broker. */
export class StandalonePeer {
  readonly mailbox: Mailbox;
  readonly port: MailPort;
  warn: Warn = console.error;
  readonly #identity: Identity;
  readonly #notices: Notices;
  /** A lifecycle that was given from outside belongs to whoever gave it, and keeps a lasting inbox. */
  readonly #guest: GuestInbox | undefined;
  /** The sessions that hold this identity. Pi writes one only after the model's first reply. */
  readonly #sessionFiles = new Set<string>();
  #catchUp: NodeJS.Timeout | undefined;
  #save: (() => void) | undefined;

  constructor({ address, identity, profile }: StandaloneConfig, ctx: ExtensionContext) {
    const saved = findSaved(ctx, profile.name);
    // A UID names one life of one actor, so the saved one goes only with the saved actor.
    const reused =
      identity.actor === undefined || identity.actor === saved?.identity.actor ? saved?.identity : undefined;
    this.#identity = completeIdentity({
      owner: identity.owner,
      actor: identity.actor ?? reused?.actor,
      lifecycleUid: identity.lifecycleUid ?? reused?.lifecycleUid,
    });
    const { root } = locateHome();
    const warn = (message: string): void => this.warn(message);
    const placeFile = join(root, "inboxes", `${encodeURIComponent(this.#identity.lifecycleUid)}.json`);
    const guest = (this.#guest = identity.lifecycleUid ? undefined : new GuestInbox(this.#identity, placeFile, warn));
    const inbox = new Inbox();
    if (saved) inbox.apply({ type: "preferences", preferences: saved.preferences });
    const mailbox = (this.mailbox = new Mailbox({
      connection: new Connection(() => address, { name: profile.name, actor: this.#identity.actor }),
      identity: this.#identity,
      profile,
      store: {
        inbox,
        record: (changes) => {
          for (const change of changes) inbox.apply(change);
          if (changes.some(({ type }) => type === "preferences")) this.#save?.();
          this.#catchUpSoon();
        },
        sync: () => Promise.resolve(),
      },
      bodyFolder: join(root, "bodies", this.#identity.actor),
      bindInbox: guest && ((wire) => guest.bind(wire)),
      onSetAside: () => void this.#notices.sendOwed(),
      warn,
    }));
    this.#notices = new Notices(mailbox, warn);
    this.port = {
      open: (state) => void mailbox.open(state),
      next: (moment) => mailbox.next(moment),
      commit: (keys) => mailbox.markRead(keys),
      release: (keys) => mailbox.release(keys),
      isolate: (keys) => mailbox.isolate(keys),
      park: (keys, reason, cause) => mailbox.park(keys, reason, cause),
      whoWaits: async () => mailbox.whoWaits(),
      report: (activity) => mailbox.report(activity),
      callTool: (call) => callTool(mailbox, call),
    };
  }

  /** A fork is never given the identity: opened beside its parent, it would be a second holder of one inbox. */
  enterSession(pi: ExtensionAPI, ctx: ExtensionContext, isFork: boolean): void {
    const { name } = this.mailbox.profile;
    const sessionId = ctx.sessionManager.getSessionId();
    const saved = findSaved(ctx, name);
    const isOurs = saved ? saved.identity.lifecycleUid === this.#identity.lifecycleUid : !isFork;
    const save = (): void =>
      pi.appendEntry(PEER_ENTRY, {
        version: 1,
        sessionId,
        name,
        identity: this.#identity,
        preferences: this.mailbox.inbox.preferences,
      });
    this.#save = isOurs ? save : undefined;
    if (isOurs && !saved) save();
    const file = ctx.sessionManager.getSessionFile();
    if (isOurs && file) this.#sessionFiles.add(file);
    this.mailbox.describeSession({
      model: ctx.model && `${ctx.model.provider}/${ctx.model.id}`,
      cwd: ctx.cwd,
      sessionId,
    });
  }

  async close(): Promise<void> {
    this.#notices.close();
    await this.mailbox.close();
    clearTimeout(this.#catchUp);
    const { connection } = this.mailbox.peer;
    const mayReturn = [...this.#sessionFiles].some((file) => existsSync(file));
    const left = connection.wire && this.#guest?.leave(connection.wire, mayReturn);
    if (left)
      await within(LEAVE_MS, left).catch((error: unknown) =>
        this.warn(`Its inbox stays on the broker for ten more minutes: ${describe(error)}`),
      );
    await connection.close();
  }

  #catchUpSoon(): void {
    if (!this.#guest) return;
    this.#catchUp ??= setTimeout(() => {
      this.#catchUp = undefined;
      const { wire } = this.mailbox.peer.connection;
      // The next bind makes up for a failure, and reports its cause if that lasts.
      if (wire) this.#guest?.catchUp(wire).catch(() => undefined);
    }, CATCH_UP_MS).unref();
  }
}

function findSaved({ sessionManager }: ExtensionContext, name: string): v.InferOutput<typeof Saved> | undefined {
  return sessionManager
    .getEntries()
    .flatMap((entry) =>
      entry.type === "custom" && entry.customType === PEER_ENTRY && v.is(Saved, entry.data) ? entry.data : [],
    )
    .findLast((saved) => saved.sessionId === sessionManager.getSessionId() && saved.name === name);
}
