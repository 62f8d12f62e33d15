import { doubling } from "../base/time.ts";
import type { SessionFault } from "../tools/port.ts";
import type { FailedRequest, Hold, Ledger, Reply, Step, Tracked, Trouble } from "./ledger-types.ts";

const MAX_RETRY_DELAY_MS = 300_000;
const MAX_MESSAGE_CHARS = 500;

export function isAnswer(reply: Reply | undefined): boolean {
  return reply?.kind === "stop" || reply?.kind === "toolUse" || (reply?.kind === "length" && reply.hasOutput);
}

export function isFailure(reply: Reply | undefined): boolean {
  return reply !== undefined && reply.kind !== "aborted" && !isAnswer(reply);
}

export function needsCredentials(trouble: Trouble | undefined): boolean {
  return trouble?.cause?.class === "login" || trouble?.cause?.class === "credit";
}

export function troubleOf(reply: Reply | undefined): Trouble {
  if (reply?.kind === "error") {
    const { message, provider, cause } = reply;
    return { code: cause.code, message: message.slice(0, MAX_MESSAGE_CHARS), provider, cause };
  }
  if (reply?.kind === "other") {
    const reason = reply.message.slice(0, MAX_MESSAGE_CHARS);
    return { code: "failed", message: `The model stopped for an unknown reason (${reason})` };
  }
  if (reply?.kind === "empty") return { code: "failed", message: "The model's answer was empty" };
  if (reply?.kind === "length")
    return { code: "failed", message: "The model reached its length limit without an answer" };
  return { code: "failed", message: "The turn ended without an answer" };
}

export function holdFor({ message, cause }: FailedRequest): Hold | undefined {
  return cause.retryAt ? { until: cause.retryAt, reason: message.slice(0, MAX_MESSAGE_CHARS) } : undefined;
}

export function personAbortTrouble(batches: Tracked[]): Trouble | undefined {
  return batches.some(isOpenInContext)
    ? { code: "input", message: "Aborted by a person. Its mail is kept until the next prompt or message" }
    : undefined;
}

/** The model has this mail before it, and has not finished with it. */
export function isOpenInContext({ stage }: Tracked): boolean {
  return stage === "entered" || stage === "seen";
}

export function withoutRetry(trouble: Trouble | undefined): Trouble | undefined {
  return trouble && { ...trouble, retryInMs: undefined };
}

export function retryLater(ledger: Ledger, trouble: Trouble): Ledger {
  const hasMail = ledger.batches.some(({ stage }) => stage !== "held") || ledger.baseline === "asking";
  const retryInMs =
    ledger.supervised || hasMail ? doubling(ledger.retryDelayMs, ledger.failures, MAX_RETRY_DELAY_MS) : undefined;
  return { ...ledger, failures: ledger.failures + 1, trouble: { ...trouble, retryInMs } };
}

/** Only a supervisor can restart Pi. Without one the session waits for its person, or for new mail. */
export function fail(ledger: Ledger, fault: SessionFault, trouble: Trouble): Step {
  return [{ ...ledger, trouble, faulted: ledger.supervised }, [{ type: "fault", fault, reason: trouble.message }]];
}
