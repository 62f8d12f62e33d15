import type { ConsumerInfo, StreamInfo } from "@nats-io/jetstream";
import { millis } from "@nats-io/nats-core";
import type { Wire } from "./dial.ts";
import { OUR_MARK, unlessGone, unlessMissing } from "./streams.ts";
import { parseSubject, streamName } from "./subjects.ts";

/** One consumer of the DM stream, which has acknowledged all that it reads from `start` through `floor`. */
export interface Reader {
  /** With none it reads the whole stream. */
  filters: string[];
  start: number;
  floor: number;
}

interface Span {
  from: number;
  through: number;
}

interface Consumers {
  /** The names of each principal's inboxes. It has one for each of its lifecycles. */
  inboxes: Map<string, string[]>;
  /** Whatever else reads the stream, such as an archiver. */
  others: Reader[];
}

interface NamesPage {
  total: number;
  consumers: string[] | null;
  error?: { description: string };
}

const INBOX_NAME = /^dm_(\w+)-(\w+)-\w+$/;
const CONSUMERS_FRESH_MS = 2000;

/** The part of a subject's mail that has been read. Mail that no inbox covers has been read by nobody. */
export function readSpan(subject: string, inboxes: Reader[], others: Reader[]): Span {
  const reads = ({ filters }: Reader): boolean =>
    filters.length === 0 || filters.some((filter) => matches(filter, subject));
  const own = inboxes.filter(reads);
  return {
    from: Math.min(...own.map(({ start }) => start)),
    through: Math.min(...[...own, ...others.filter(reads)].map(({ floor }) => floor), own.length > 0 ? Infinity : 0),
  };
}

/**
 * Deletes the DMs that every reader has acknowledged, if we created their stream, and gives how many. Its work grows with
 * the recipients that have mail in the stream, and not with the inboxes. `breathe` is awaited between requests.
 */
export async function trimMail(wire: Wire, breathe: () => Promise<void> = async () => undefined): Promise<number> {
  const stream = await storedMail(wire, `${wire.space.prefix}.inst.>`);
  if (!stream) return 0;
  // A restarted broker knows a repeated id only from the messages that it still has.
  const before = Date.parse(stream.ts ?? new Date().toISOString()) - millis(stream.config.duplicate_window);
  if (Date.parse(stream.state.first_ts) > before) return 0;
  const { inboxes, others } = await listConsumers(wire);
  let count = 0;
  for (const [recipient, subjects] of Map.groupBy(Object.keys(stream.state.subjects ?? {}), recipientOf)) {
    const own = await readersNamed(wire, inboxes.get(recipient) ?? []);
    for (const subject of subjects)
      count += await deleteRead(wire, stream, subject, { ...readSpan(subject, own, others), before }, breathe);
    await breathe();
  }
  return count;
}

/** Deletes what an inbox had acknowledged when it was deleted, since afterwards nothing shows that this was read. */
export async function trimAfter(wire: Wire, deleted: ConsumerInfo): Promise<void> {
  const { filter_subject: filter } = deleted.config;
  const stream = filter && deleted.delivered.consumer_seq > 0 ? await storedMail(wire, filter) : undefined;
  if (!stream) return;
  const { inboxes, others } = await recentConsumers(wire);
  for (const subject of Object.keys(stream.state.subjects ?? {})) {
    const own = [readerOf(deleted), ...(await readersNamed(wire, inboxes.get(recipientOf(subject)) ?? []))];
    await deleteRead(wire, stream, subject, { ...readSpan(subject, own, others), before: Infinity });
  }
}

/** The DM stream with its subjects, if it is ours and holds anything. */
async function storedMail(
  { jsm, space, authenticated }: Wire,
  subjects_filter: string,
): Promise<StreamInfo | undefined> {
  const name = streamName(space, "DM");
  if (authenticated || !(await unlessMissing(jsm.consumers.info(name, OUR_MARK)))) return undefined;
  const stream = await unlessMissing(jsm.streams.info(name, { subjects_filter }));
  return stream?.state.subjects ? stream : undefined;
}

/**
 * One message at a time. A purge would be one request, but it moves other consumers too, and on 2.15 it rewrites the
 * state of them all while the stream takes no mail.
 */
async function deleteRead(
  { jsm }: Wire,
  { config: { name }, state, created }: StreamInfo,
  subject: string,
  { from, through, before }: Span & { before: number },
  breathe?: () => Promise<void>,
): Promise<number> {
  let count = 0;
  for (let seq = Math.max(state.first_seq, from); seq <= through; await breathe?.()) {
    const query = { seq, next_by_subj: subject };
    const stored = await unlessGone(jsm.streams.getMessage(name, query));
    if (!stored || stored.seq > through || stored.time.getTime() > before) break;
    // In a stream that has replaced this one, the same numbers are other mail.
    if (stored.time.getTime() > Math.max(Date.parse(state.last_ts), Date.parse(created))) break;
    if (await unlessGone(jsm.streams.deleteMessage(name, stored.seq, false))) count++;
    seq = stored.seq + 1;
  }
  return count;
}

const listings = new WeakMap<Wire, { at: number; consumers: Promise<Consumers> }>();

/** A whole team may be purged at once. */
function recentConsumers(wire: Wire): Promise<Consumers> {
  let listing = listings.get(wire);
  if (!listing || Date.now() - listing.at > CONSUMERS_FRESH_MS)
    listings.set(wire, (listing = { at: Date.now(), consumers: listConsumers(wire) }));
  return listing.consumers;
}

/** The NATS client lists consumers only with their whole state, which costs the broker far more. */
async function listConsumers(wire: Wire): Promise<Consumers> {
  const subject = `${wire.apiPrefix}.CONSUMER.NAMES.${streamName(wire.space, "DM")}`;
  const names = new Set<string>();
  for (let offset = 0; ;) {
    const reply = await wire.nc.request(subject, JSON.stringify({ offset }), { timeout: 5000 });
    const { total, consumers, error } = reply.json<NamesPage>();
    if (error) throw new Error(error.description);
    const page = consumers ?? [];
    for (const name of page) names.add(name);
    if (page.length === 0 || offset + page.length >= total) break;
    // The pages overlap, so that no name slips between two when others are deleted meanwhile.
    offset += Math.ceil(page.length * 0.9);
  }
  const inboxes = Map.groupBy(names, (name) => INBOX_NAME.exec(name)?.slice(1).join(".") ?? "");
  const others = await readersNamed(wire, inboxes.get("") ?? []);
  inboxes.delete("");
  return { inboxes, others };
}

async function readersNamed({ jsm, space }: Wire, names: string[]): Promise<Reader[]> {
  const readers: Reader[] = [];
  for (const name of names) {
    const info = await unlessMissing(jsm.consumers.info(streamName(space, "DM"), name));
    if (info) readers.push(readerOf(info));
  }
  return readers;
}

function readerOf({ config, ack_floor }: ConsumerInfo): Reader {
  const filters = config.filter_subjects ?? (config.filter_subject ? [config.filter_subject] : []);
  const start = config.opt_start_seq ?? 1;
  return { filters, start, floor: Math.max(ack_floor.stream_seq, start - 1) };
}

function recipientOf(subject: string): string {
  const route = parseSubject(subject)?.route;
  return route?.kind === "dm" ? route.to : "";
}

function matches(filter: string, subject: string): boolean {
  const [wanted, tokens] = [filter.split("."), subject.split(".")];
  const fits = wanted.at(-1) === ">" ? tokens.length >= wanted.length : tokens.length === wanted.length;
  return fits && wanted.every((token, index) => token === ">" || token === "*" || token === tokens[index]);
}
