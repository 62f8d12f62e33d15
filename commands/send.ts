import { Args } from "@oclif/core";
import { commandLine } from "../src/api/command-line.ts";
import { COMMANDS } from "../src/api/commands.ts";
import { shortId, type Task } from "../src/api/task.ts";
import { describe, UsageError } from "../src/base/errors.ts";
import type { Sent } from "../src/client/index.ts";
import { BaseCommand, flagsOf, withDashedTextLast } from "../src/terminal/base-command.ts";
import { visible } from "../src/terminal/style.ts";

export default class Send extends BaseCommand {
  static override summary = "Send a message to a seat or peer, a #channel or an @role";
  static override examples = [
    '<%= config.bin %> send ada "How far are you?" --reply',
    "<%= config.bin %> send '#general' \"Please rebase, @ada\"",
    '<%= config.bin %> send @builder "Fix the failing test" --result',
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
  static override flags = flagsOf(COMMANDS.send);

  async run(): Promise<Sent> {
    // An unquoted #channel starts a shell comment, which leaves no arguments at all.
    if (this.argv.length === 0)
      throw new UsageError(
        `Give a target and a text. A channel needs quotes: ${commandLine("send", ["#general", "Hello"])}`,
      );
    const { args, flags } = await this.parse(Send, withDashedTextLast(this.argv)).catch((error: unknown) => {
      if (!describe(error).startsWith("Nonexistent flag")) throw error;
      const example = commandLine("send", ["ada", "-v is broken"]);
      throw new UsageError(
        `${describe(error).split("\n")[0]}\nA text that looks like a flag goes after --, as in: ${example}`,
      );
    });
    const text = args.text === "-" ? process.stdin : args.text;
    let sentId: string | undefined;
    const send = (): Promise<Sent> => this.client.send(args.target, text, { ...flags, onSent: (id) => (sentId = id) });
    const isTask = Boolean(flags.result || flags.task || flags.key || flags.after) || args.target.startsWith("@");
    const sent = await (flags.wait || flags.reply || flags.result
      ? this.withProgress("Sending", send, () => whatGoesOn(sentId, isTask))
      : send());
    if (sent.task) {
      this.#showResult(sent.task);
      return sent;
    }
    const outcome = sent.committedBy
      ? `Read by ${sent.committedBy.join(", ")}`
      : sent.isRepeat
        ? `Not sent again: a task already has the key ${flags.key}`
        : `Sent to ${args.target}`;
    if (sent.closingText !== undefined)
      this.caution(
        sent.closingText
          ? `${args.target} wrote this in its chat, and did not send it as a message.`
          : `${args.target} finished its turn with no text, and sent no message.`,
      );
    this.log(visible(sent.reply?.text ?? sent.closingText ?? `${outcome} (id ${sent.id}).`));
    return sent;
  }

  #showResult({ id, state, seat, to, question, canAccept, answer, reason, lastSaid }: Task): void {
    const [task, holder] = [shortId(id), seat ?? to];
    const words = state === "asking" ? question : reason && state !== "unanswered" ? null : answer;
    if (words !== null) this.log(visible(words));
    if (state === "done") return;
    process.exitCode = 1;
    const lines =
      state === "asking"
        ? [
            canAccept && `Let it land with: ${commandLine("accept", [task])}`,
            `${canAccept ? `Or send it back to ${holder}` : `${holder} asks this. Answer`} with: ${commandLine("answer", [task, "TEXT"])}`,
          ]
        : [
            `Task ${task} has ended as ${state}. ${reason ?? ""}`.trim(),
            state === "unanswered" && answer === null && lastSaid && `It last said: ${lastSaid}`,
            `See: ${commandLine("tasks", [task])}`,
          ];
    this.logToStderr(visible(lines.filter(Boolean).join("\n")));
  }
}

function whatGoesOn(id: string | undefined, isTask: boolean): string {
  const look = commandLine(isTask ? "tasks" : "logs");
  if (id === undefined) return `It may have been sent already. Before you send it again, see: ${look}`;
  if (!isTask) return `The message is stored, so do not send it again. Read any answer with: ${commandLine("inbox")}`;
  return [
    "The task goes on, so do not send it again.",
    `Follow it with: ${commandLine("tasks", [shortId(id)])}`,
    `Withdraw it with: ${commandLine("cancel", [shortId(id)])}`,
  ].join("\n");
}
