// What the person at the CLI asks of the operator. Each call has the ids of what it makes, so it may be made twice.
import { type Handlers, type OnMesh, OPERATOR_CALLS, type WaitingRequest } from "../../api/calls.ts";
import { adviceText } from "../../api/command-line.ts";
import { ErrorCode, Failure, problemOf } from "../../api/errors.ts";
import { covers } from "../../api/grammar.ts";
import { OPERATOR_NAME, principalOf } from "../../api/identity.ts";
import { describeMesh } from "../../api/mesh-address.ts";
import type { OperatorMessage } from "../../api/operator.ts";
import { isActive, SeatRecord } from "../../api/seat-record.ts";
import { stateOf, type TaskRecord } from "../../api/task-record.ts";
import { isOpen, nameOf, shortId } from "../../api/task.ts";
import { describe } from "../../base/errors.ts";
import { masked } from "../../base/masking.ts";
import { didYouMean } from "../../base/text.ts";
import { despitePauses, pause, timeLimit, within } from "../../base/time.ts";
import type { Wire } from "../../mesh/dial.ts";
import type { Message } from "../../mesh/envelope.ts";
import { isLocalMeshShared } from "../../mesh/hosts/hosts.ts";
import { elsewhere } from "../../mesh/hosts/leases.ts";
import { mayAskHosts, readersOnMesh } from "../../mesh/hosts/receipts.ts";
import { placeOf } from "../../mesh/hosts/records.ts";
import type { RosterRow } from "../../mesh/presence.ts";
import { checkSize } from "../../mesh/publish.ts";
import { backlogSubjects, readBacklog } from "../../mesh/topology.ts";
import { refuseMailIfLeft } from "../../seat/exported.ts";
import type { Seat } from "../../seat/seat.ts";
import { markRead, repliesTo, takeOperatorMessages } from "../../store/operator.ts";
import type { TaskStore } from "../../tasks/store.ts";
import { requestInQueue } from "../../tasks/task-mail.ts";
import type { Changes } from "../server.ts";
import type { Supervisor } from "../supervisor.ts";
import { decisionCalls } from "./decisions.ts";
import type { Operator } from "./operator.ts";
import { addressesOn, operatorOn, type OperatorPeer } from "./peer.ts";
import type { Reverts } from "./reject.ts";

type Argument<Name extends keyof OperatorCalls> = Parameters<OperatorCalls[Name]>[0];
type OperatorCalls = Handlers<typeof OPERATOR_CALLS>;

const BACKLOG_PATIENCE_MS = 3000;
const MOST_OF_BACKLOG = 1000;
/** For each subject, the broker's sequence number up to which all role requests are in our store, so none is read twice. */
const knownThrough = new WeakMap<Wire, Map<string, number>>();

export function operatorCalls(
  supervisor: Supervisor,
  operator: Operator,
  reverts: Reverts,
  changes: Changes,
): OperatorCalls {
  const { store, home } = supervisor;
  /** For each caller that listens to a channel, the first answer to each post. */
  const channelReplies = new WeakMap<AbortSignal, Map<string, OperatorMessage>>();
  return {
    send: async (request) => send(supervisor, await operator.join(request), request),
    add: async (request) => add(supervisor, operator, await operator.join(request), request),
    maxPayload: async (request) => (await (await operator.join(request)).joined()).nc.info?.max_payload,
    listen: async ({ channel, ...where }, hungUp) => {
      const replies = channelReplies.get(hungUp) ?? new Map<string, OperatorMessage>();
      channelReplies.set(hungUp, replies);
      const onPost = (post: OperatorMessage): void => {
        if (post.replyTo && !replies.has(post.replyTo)) replies.set(post.replyTo, post);
        changes.announce("tasks");
      };
      await (await operator.join(where)).listen(hungUp, channel === undefined ? undefined : { name: channel, onPost });
    },
    replyTo: async ({ id }, hungUp) => repliesTo(home, id)[0] ?? channelReplies.get(hungUp)?.get(id),
    collectMail: async (where) => (await operator.join(where)).collected(),
    takeMail: async (filter) => takeOperatorMessages(store, filter),
    markRead: async ({ ids }) => markRead(store, ids),
    readChannel: async ({ channel, cursor, ...where }) => (await operator.join(where)).readChannel(channel, cursor),
    rolesHeld: async (where) => {
      const peer = await operator.join(where);
      await peer.collected();
      return addressesOn(await peer.roster()).filter((address) => address.startsWith("@"));
    },
    readers: async ({ messageId, waitMs, elsewhere }, hungUp) => {
      const found = new AbortController();
      const over = AbortSignal.any([found.signal, hungUp, timeLimit(waitMs)]);
      const askHosts = async (where: OnMesh): Promise<string[]> => {
        // In an outage no host can answer, and the next round asks again.
        const peer = await operator.join(where).catch(() => pause(waitMs, over));
        return peer ? readersOnMesh(peer.connection, messageId, over) : [];
      };
      const searches = [readersHere(supervisor, messageId, over), ...(elsewhere ? [askHosts(elsewhere)] : [])];
      return Promise.race(searches).finally(() => found.abort());
    },
    backlog: () => roleBacklog(supervisor, operator),
    ...decisionCalls(supervisor, operator, reverts),
  };
}

async function send(
  supervisor: Supervisor,
  peer: OperatorPeer,
  request: Argument<"send">,
): ReturnType<OperatorCalls["send"]> {
  const { home, store } = supervisor;
  const { id, mesh, target, seatId, text, isTask, asksOtherHosts, key, project, after } = request;
  const wire = await peer.joined();
  const record = seatId === undefined ? undefined : supervisor.require(seatId).status().record;
  const to = await recipientOf(peer, target, record);
  const isShared = mesh.kind === "remote" || isLocalMeshShared(home, mesh.space);
  const hasMoved =
    record !== undefined &&
    isShared &&
    !isActive(record) &&
    (await despitePauses(() => elsewhere(wire, record.settings, placeOf(home)))) !== undefined;
  checkSize(peer.connection, text);
  const earlier = store.change(() => {
    const keyed = key && project ? supervisor.tasks.keyed(project, key) : undefined;
    if (keyed && keyed.id !== id) return keyed.id;
    const seat = seatId === undefined ? undefined : supervisor.find(seatId)?.status().record;
    refuseMailIfLeft(seat);
    if (isTask) peer.sendTask(supervisor.tasks, { id, to, text, key, project, after });
    else supervisor.tasks.owe({ id, kind: "message", seatId: operatorOn(mesh), taskId: "", to: to.id, text });
    return undefined;
  });
  if (earlier) return { earlier, isShared, hasMoved, warnings: [] };
  await (supervisor.tasks.get(id)?.stage.name === "blocked" ? store.synced() : peer.confirmed(id));
  // The message is out, and a command that failed now would be run again.
  const warnings = await warningsAbout(peer, target, asksOtherHosts && isShared && !record).catch(notKnown);
  return { isShared, hasMoved, warnings: [...warnings, ...blockerWarnings(supervisor.tasks, [id])] };
}

/** It returns once the tasks are on the disk. Their messages leave one by one after that. */
async function add(
  supervisor: Supervisor,
  operator: Operator,
  peer: OperatorPeer,
  request: Argument<"add">,
): ReturnType<OperatorCalls["add"]> {
  const { store, tasks } = supervisor;
  const { target, seatId, project, items, closed } = request;
  const record = seatId === undefined ? undefined : supervisor.require(seatId).status().record;
  const to = await recipientOf(peer, target, record);
  const refusal = (code: ErrorCode, line: number, why: string): Failure =>
    new Failure(code, `Line ${line}: ${why} Nothing was added.`);
  for (const { line, text } of items) {
    try {
      checkSize(peer.connection, text);
    } catch (error) {
      throw refusal(problemOf(error).code, line, describe(error));
    }
  }
  const unwanted = (): TaskRecord[] => request.unwanted.flatMap((id) => tasks.get(id) ?? []).filter(isOpen);
  const withdrawn: TaskRecord[] = [];
  const known = store.change(() => {
    refuseMailIfLeft(record);
    const ids = new Map(items.map(({ id, key }) => [key, id]));
    const taken = new Set(items.filter(({ id, key }) => (tasks.keyed(project, key)?.id ?? id) !== id));
    for (const { id, key, line, text, after: keys } of items.filter((item) => !taken.has(item))) {
      const after = keys.flatMap((blocker) => {
        const keyed = tasks.keyed(project, blocker);
        if (!keyed) return ids.get(blocker) ?? [];
        if (tasks.get(keyed.id)) return keyed.id;
        if (keyed.state === "done") return [];
        throw refusal(
          "no_such_task",
          line,
          `${key} waits for ${blocker}, which ended as ${keyed.state} and has since been deleted. List it as closed.`,
        );
      });
      peer.sendTask(tasks, { id, to, text, key, project, after });
    }
    // The person has done these, or has given them up, before their tasks began or after they ended otherwise.
    for (const { id } of unwanted().filter((task) => stateOf(task).state === "queued")) {
      const task = tasks.apply(id, {
        type: "stopped",
        state: "cancelled",
        reason: "It was checked off in the backlog.",
      });
      if (!task) continue;
      tasks.removeOwed(task);
      withdrawn.push(task);
    }
    for (const task of closed.flatMap((key) => tasks.get(tasks.keyed(project, key)?.id ?? "") ?? []))
      if (!isOpen(task)) tasks.applyToBlocked({ type: "blockerWaived", id: task.id });
    return [...taken].map(({ id }) => id);
  });
  await store.synced();
  peer.outbox.hurry();
  await operator.withdrawRequests(withdrawn);
  const warnings = items.length === 0 ? [] : await warningsAbout(peer, target, false).catch(notKnown);
  return {
    known,
    warnings: [
      ...warnings,
      ...withdrawn.map((task) => `${nameOf(task)} is checked off, so its task is cancelled.`),
      ...unwanted().map((task) =>
        adviceText({
          message: `${nameOf(task)} is checked off, but its task has begun.`,
          fix: { lead: "Withdraw it with:", command: "cancel", args: [shortId(task.id)] },
        }),
      ),
      ...blockerWarnings(
        tasks,
        items.map(({ id }) => id),
      ),
    ],
  };
}

async function recipientOf(
  peer: OperatorPeer,
  target: string,
  seat: SeatRecord | undefined,
): Promise<TaskRecord["to"]> {
  if (seat) return { id: principalOf(seat.settings.identity), name: seat.settings.spec.name };
  return { id: /^[#@]/.test(target) ? target : await peer.resolve(target), name: target };
}

/** Says which of the tasks that these new ones wait for will not be done without a person. */
function blockerWarnings(tasks: TaskStore, ids: readonly string[]): string[] {
  const needs = tasks.needs().filter(({ kind }) => kind === "blocking" || kind === "notReverted");
  const added = new Set(ids);
  return needs
    .filter(({ id }) => tasks.blockedBy(id).some((each) => added.has(each)))
    .map(({ text, fix }) => adviceText({ message: masked(text), fix }));
}

function notKnown(error: unknown): string[] {
  return [`Whether anybody is there to read it is not known. ${describe(error)}`];
}

async function warningsAbout(peer: OperatorPeer, target: string, asksOtherHosts: boolean): Promise<string[]> {
  const warnings: string[] = [];
  if (asksOtherHosts && !(await mayAskHosts(await peer.joined())))
    warnings.push("This mesh's rights forbid asking other hosts, so --wait sees only the seats of this home.");
  if (!/^[#@]/.test(target)) return warnings;
  const [roster, name] = [await peer.roster(), target.slice(1)];
  const addresses = addressesOn(roster);
  // A peer that does not say which channels it has joined may have joined this one.
  const mayHear = ({ card, status, channels = [">"], channelModes }: RosterRow): boolean =>
    status !== "offline" && card.name !== OPERATOR_NAME && covers(channels, name) && channelModes?.[name] !== "muted";
  if (target.startsWith("@") && !addresses.includes(target))
    warnings.push(
      `No peer on the roster has the role ${name}. The request waits for one.${didYouMean(target, addresses)}`,
    );
  if (target.startsWith("#") && !roster.some(mayHear))
    warnings.push(
      `No peer on the roster has joined ${target}, so nobody hears the post now. Check the channel's name.`,
    );
  return warnings;
}

/** The seats that have read a message. If none has, it waits for one until `over` aborts. */
async function readersHere(supervisor: Supervisor, messageId: string, over: AbortSignal): Promise<string[]> {
  const seatName = (seat: Seat): string => seat.status().record.settings.spec.name;
  const next = Promise.withResolvers<Seat[]>();
  const stopListening = supervisor.listen(({ type, data }, seat) => {
    if (type === "mail.read" && data.ids.includes(messageId)) next.resolve([seat]);
  });
  over.addEventListener("abort", () => next.resolve([]));
  try {
    const seats = supervisor.seats();
    const haveRead = await Promise.all(seats.map((seat) => seat.send({ type: "hasRead", messageId })));
    const earlier = seats.filter((_, index) => haveRead[index]);
    const readers = earlier.length > 0 || over.aborted ? earlier : await next.promise;
    // Whoever has waited for a message may merge its work next.
    await Promise.all(readers.map((seat) => seat.send({ type: "untilLanded" })));
    return readers.map(seatName);
  } finally {
    stopListening();
  }
}

/** The role requests that only the brokers of the active seats know of. An authenticated mesh lets no agent read them. */
async function roleBacklog(supervisor: Supervisor, operator: Operator): ReturnType<OperatorCalls["backlog"]> {
  const meshes = supervisor
    .seats()
    .map((seat) => seat.status().record)
    .filter(isActive)
    .map(({ settings }) => settings.spec.mesh)
    .filter((mesh) => mesh.kind === "local" || !mesh.address.creds);
  const [waiting, warnings]: [WaitingRequest[], string[]] = [[], []];
  for (const [name, mesh] of new Map(meshes.map((each) => [describeMesh(each), each]))) {
    const read = async (): Promise<string> => {
      let count = 0;
      for await (const message of unstoredRequests(await operator.join({ mesh }), supervisor.tasks)) {
        if (++count > MOST_OF_BACKLOG) return `It has more than ${MOST_OF_BACKLOG}.`;
        waiting.push({ ...requestInQueue(message, name), sentAt: new Date(message.ts).getTime() || 0 });
      }
      return "";
    };
    const trouble = (await within(BACKLOG_PATIENCE_MS, read().catch(describe))) ?? "The broker is slow to answer.";
    if (trouble) warnings.push(`Some role requests that wait on ${name} may be missing here. ${trouble}`);
  }
  return { waiting: waiting.toSorted((a, b) => a.sentAt - b.sentAt), warnings };
}

/** Each request takes a call to the broker, so it reads as few as it can. */
async function* unstoredRequests(peer: OperatorPeer, tasks: TaskStore): AsyncGenerator<Message> {
  const wire = await peer.joined();
  const known = knownThrough.get(wire) ?? new Map<string, number>();
  knownThrough.set(wire, known);
  for (const { subject, sender, count } of await backlogSubjects(wire)) {
    // The operator stores each before sending it. Only a database that has lost tasks has fewer than the broker.
    if (sender === principalOf(peer.identity) && count <= tasks.openCount) continue;
    let areAllKnown = true;
    for await (const request of readBacklog(wire, known.get(subject), subject)) {
      const isKnown = tasks.addressesOf(request.id) !== undefined;
      areAllKnown &&= isKnown;
      if (areAllKnown) known.set(subject, request.seq);
      if (!isKnown) yield request;
    }
  }
}
