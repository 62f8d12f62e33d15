import { text as readAll } from "node:stream/consumers";
import { Args, Flags } from "@oclif/core";
import type { OperatorMessage } from "../src/api/operator-message.ts";
import { BaseCommand } from "../src/terminal/base-command.ts";
import { checkedFlag, meshFlags } from "../src/terminal/flags.ts";
import { withProgress } from "../src/terminal/progress.ts";
import { UsageError } from "../src/base/errors.ts";
import { principalOf } from "../src/api/identity.ts";
import { Duration } from "../src/api/limits.ts";
import { meshForOperator, namesMesh } from "../src/local/operator-mesh.ts";
import { Operator } from "../src/local/operator.ts";
import type { Route } from "../src/mesh/subjects.ts";
import { isActive } from "../src/seat/record.ts";
import { findSeat } from "../src/seat/store.ts";
import { shellWord, visible } from "../src/terminal/style.ts";

interface Sent {
  id: string;
  to: string;
  committedBy?: string[];
  reply?: OperatorMessage;
}

const DEFAULT_TIMEOUT_MS = 600_000;

export default class Send extends BaseCommand {
  static override summary = "Send a message to a seat or peer, a #channel or an @role";
  static override examples = [
    '<%= config.bin %> send ada "How far are you?" --reply',
    "<%= config.bin %> send '#general' \"Please rebase, @ada\"",
    "git diff | <%= config.bin %> send @reviewer - --wait",
  ];
  static override args = {
    target: Args.string({ description: "NAME, '#CHANNEL' or @ROLE", required: true, ignoreStdin: true }),
    text: Args.string({
      description: "The message, or - to read it from stdin. In a post, @NAME mentions a peer",
      required: true,
      ignoreStdin: true,
    }),
  };
  static override flags = {
    wait: Flags.boolean({ summary: "Return once a seat of this home has committed the message" }),
    reply: Flags.boolean({ summary: "Wait for the answer, and print it" }),
    timeout: checkedFlag(Duration, { summary: "How long to wait (10m)", helpValue: "DURATION" }),
    ...meshFlags,
  };

  async run(): Promise<Sent> {
    // An unquoted #channel starts a shell comment, which leaves no arguments at all.
    if (this.argv.length === 0)
      throw new UsageError(`Give a target and a text. A channel needs quotes: cotal-pi send '#general' "Hello"`);
    const {
      args: { target, text: given },
      flags,
    } = await this.parse(Send);
    const text = given === "-" ? await readAll(process.stdin) : given;
    if (!text.trim()) throw new UsageError("The message is empty. Give some text.");
    const { home } = this.hosts;
    const seat = namesMesh(flags) ? undefined : findSeat(home, target);
    await this.hosts.revive();
    const mesh = meshForOperator(home, flags, seat);
    const operator = await Operator.join(home, () => this.hosts.address(mesh));
    try {
      const route: Route = seat ? { kind: "dm", to: principalOf(seat.identity) } : await operator.resolve(target);
      if (flags.reply) await operator.listen(route);
      const id = await operator.send({ route, text, mentions: route.kind === "channel" ? mentionsIn(text) : [] });
      if (seat && !isActive(seat))
        this.caution(`${target} is ${seat.wanted}. The message waits for: cotal-pi restart ${shellWord(target)}`);
      if (route.kind === "anycast" && !(await operator.isRoleHeld(route.role)))
        this.caution(`No peer on the roster has the role ${route.role}. The request waits for one.`);
      const timeoutMs = flags.timeout ?? DEFAULT_TIMEOUT_MS;
      const deadline = timeoutMs > 0 ? AbortSignal.timeout(timeoutMs) : new AbortController().signal;
      const sent = await withProgress(
        this.jsonEnabled() || !(flags.wait || flags.reply),
        `Waiting for ${target}`,
        async () => ({
          id,
          to: target,
          committedBy: flags.wait ? await this.hosts.committers(id, deadline) : undefined,
          reply: flags.reply ? await operator.replyTo(id, deadline) : undefined,
        }),
      );
      if (sent.committedBy?.length === 0 || (flags.reply && !sent.reply)) {
        throw new Error(
          `Timed out waiting for ${target}. The message is stored (id ${id}), so do not send it again. See cotal-pi status and cotal-pi inbox.`,
        );
      }
      this.log(
        visible(
          sent.reply?.text ??
            (sent.committedBy
              ? `Committed by ${sent.committedBy.join(", ")} (id ${id}).`
              : `Sent to ${target} (id ${id}).`),
        ),
      );
      return sent;
    } finally {
      await operator.leave((message) => this.caution(message));
    }
  }
}

function mentionsIn(text: string): string[] {
  return [...text.matchAll(/(?<![\w@.])@([\p{L}\p{N}_-]+)/gu)].flatMap((match) => match[1] ?? []);
}
