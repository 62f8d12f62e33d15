import type { Lease } from "../mesh/lease.ts";
import type { Cursor } from "../mesh/pull.ts";
import type { Attention, ChannelMode, Contact, Lane, Mail, SetAside } from "./mail.ts";

/** What the agent chose with its tools, on top of its profile. */
export interface Preferences {
  attention: Attention;
  modes: [channel: string, ChannelMode][];
  joined: string[];
  left: string[];
}

/** The spool is a list of these, and the inbox is what they add up to. */
export type Change =
  | { type: "hold"; mail: Mail }
  | { type: "finish"; keys: string[]; shown: boolean; leases?: Lease[] }
  | { type: "forget"; keys: string[] }
  | { type: "setAside"; entry: SetAside }
  | { type: "overflow"; count: number }
  | { type: "cursor"; channel: string; cursor?: Cursor }
  | { type: "contact"; contact: Contact }
  | { type: "preferences"; preferences: Preferences };

// The three channel lanes together stay under the 1,000 unacknowledged messages at which a consumer stops.
export const LANE_CAPS: Record<Lane, number> = { direct: 200, mention: 200, ambient: 300, quiet: 400 };
export const MAX_FINISHED_KEYS = 10_000;
const MAX_FINISHED_LEASES = 128;
const MAX_CONTACTS = 500;

export class Inbox {
  readonly held = new Map<string, Mail>();
  readonly setAside = new Map<string, SetAside>();
  /** Whether each recently finished message was shown to the model or dropped. */
  readonly finished = new Map<string, boolean>();
  readonly cursors = new Map<string, Cursor>();
  readonly contacts = new Map<string, Contact>();
  finishedLeases: Lease[] = [];
  /** Posts that were pushed out unread, and that the model has not yet been told about. */
  overflowed = 0;
  preferences: Preferences = { attention: "open", modes: [], joined: [], left: [] };

  apply(change: Change): void {
    switch (change.type) {
      case "hold":
        this.setAside.delete(change.mail.key);
        this.held.set(change.mail.key, change.mail);
        return;
      case "finish":
        for (const key of change.keys) {
          this.held.delete(key);
          this.setAside.delete(key);
          remember(this.finished, key, change.shown, MAX_FINISHED_KEYS);
        }
        this.finishedLeases = [...this.finishedLeases, ...(change.leases ?? [])].slice(-MAX_FINISHED_LEASES);
        return;
      case "forget":
        for (const key of change.keys) this.held.delete(key);
        return;
      case "setAside":
        this.held.delete(change.entry.mail.key);
        this.setAside.set(change.entry.mail.key, change.entry);
        return;
      case "overflow":
        this.overflowed = change.count;
        return;
      case "cursor":
        if (change.cursor) this.cursors.set(change.channel, change.cursor);
        else this.cursors.delete(change.channel);
        return;
      case "contact":
        return remember(this.contacts, change.contact.id, change.contact, MAX_CONTACTS);
      case "preferences":
        this.preferences = change.preferences;
    }
  }

  where(test: (mail: Mail) => boolean): Mail[] {
    return this.held.values().filter(test).toArray();
  }

  /** The shortest list of changes that gives this inbox. */
  snapshot(): Change[] {
    const keys = (shown: boolean): string[] => [...this.finished].flatMap(([key, was]) => (was === shown ? [key] : []));
    return [
      { type: "preferences", preferences: this.preferences },
      { type: "overflow", count: this.overflowed },
      { type: "finish", keys: keys(false), shown: false },
      { type: "finish", keys: keys(true), shown: true, leases: this.finishedLeases },
      ...[...this.cursors].map(([channel, cursor]): Change => ({ type: "cursor", channel, cursor })),
      ...[...this.contacts.values()].map((contact): Change => ({ type: "contact", contact })),
      ...[...this.setAside.values()].map((entry): Change => ({ type: "setAside", entry })),
      ...[...this.held.values()].map((mail): Change => ({ type: "hold", mail })),
    ];
  }
}

/** Sets an entry, and drops the oldest past the cap. */
export function remember<T>(recent: Map<string, T>, key: string, value: T, cap: number): void {
  recent.delete(key);
  recent.set(key, value);
  for (const oldest of recent.keys()) {
    if (recent.size <= cap) break;
    recent.delete(oldest);
  }
}
