import { existsSync, mkdirSync, readFileSync, renameSync, rmSync, writeFileSync } from "node:fs";
import { userInfo } from "node:os";
import { dirname, join, resolve } from "node:path";
import type { ExtensionAPI, ExtensionContext } from "@earendil-works/pi-coding-agent";
import type { ConsumerInfo } from "@nats-io/jetstream";
import * as v from "valibot";
import { Name } from "../api/grammar.ts";
import { completeIdentity, Identity } from "../api/identity.ts";
import type { MeshAddress } from "../api/mesh-address.ts";
import { describe, type Warn } from "../base/errors.ts";
import { ifPresent, PRIVATE_FILE, PRIVATE_FOLDER } from "../base/files.ts";
import { within } from "../base/time.ts";
import { locateHome } from "../config/home.ts";
import { absorbLaunchMaterial } from "../config/launch-material.ts";
import { meshFromVariables } from "../config/mesh-choice.ts";
import { readPersona } from "../config/persona.ts";
import { composeProfile, layerFromVariables, meshDefaults, type Profile, variable } from "../config/profile.ts";
import { Inbox } from "../mail/inbox.ts";
import { Mailbox } from "../mail/mailbox.ts";
import { Notices } from "../mail/notices.ts";
import { Preferences } from "../mail/spool-lines.ts";
import type { MailPort } from "../mail/tools/port.ts";
import { callTool } from "../mail/tools/tool-calls.ts";
import { Connection } from "../mesh/connection.ts";
import type { Wire } from "../mesh/dial.ts";
import { bindPassingInbox, deleteInbox, findInbox, type InboxPlace, placeOf } from "../mesh/topology.ts";

const SavedInbox = v.object({ version: v.literal(1), at: v.string(), seq: v.number() });

/**
 * The inbox of a Pi that nobody supervises, and that may never come back. Its consumer ends with it, so its place in the
 * stream is kept in a file, and a session that is reopened goes on from there.
 */
class GuestInbox {
  readonly #identity: Identity;
  readonly #path: string;
  readonly #warn: Warn;
  #place: InboxPlace | undefined;
  #isSaved = false;

  constructor(identity: Identity, path: string, warn: Warn) {
    this.#identity = identity;
    this.#path = path;
    this.#warn = warn;
    try {
      this.#place = ifPresent(() => v.parse(SavedInbox, JSON.parse(readFileSync(path, "utf8"))));
    } catch (error) {
      warn(`${path} cannot be read, so DMs that came while this session was closed may be missed: ${describe(error)}`);
    }
  }

  async bind(wire: Wire): Promise<ConsumerInfo> {
    const info = await bindPassingInbox(wire, this.#identity, this.#place);
    if (!wire.authenticated) this.#remember(info);
    return info;
  }

  /** Notes what has been acknowledged, for the case that this process is killed. */
  async catchUp(wire: Wire): Promise<void> {
    const info = wire.authenticated ? undefined : await findInbox(wire, this.#identity);
    if (info) this.#remember(info);
  }

  /** Without a saved place the consumer stays until it expires, since it alone then knows what is unread. */
  async leave(wire: Wire, mayReturn: boolean): Promise<void> {
    if (wire.authenticated) return;
    if (mayReturn) await this.catchUp(wire);
    else if (this.#isSaved) rmSync(this.#path, { force: true });
    if (this.#isSaved || !mayReturn) await deleteInbox(wire, this.#identity);
  }

  #remember(info: ConsumerInfo): void {
    const place = placeOf(info);
    if (this.#isSaved && place.seq === this.#place?.seq && place.at === this.#place.at) return;
    const isFirstTry = this.#isSaved || !this.#place;
    this.#place = place;
    try {
      mkdirSync(dirname(this.#path), PRIVATE_FOLDER);
      writeFileSync(`${this.#path}.new`, JSON.stringify({ version: 1, ...place }), { ...PRIVATE_FILE, flush: true });
      renameSync(`${this.#path}.new`, this.#path);
      this.#isSaved = true;
    } catch (error) {
      this.#isSaved = false;
      if (isFirstTry) this.#warn(`DMs that come while this session is closed may be missed: ${describe(error)}`);
    }
  }
}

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
// Time for the acknowledgement of a commit to reach the broker.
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
      open: (state) => mailbox.open(state),
      next: (moment) => mailbox.next(moment),
      commit: (keys) => mailbox.commit(keys),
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
