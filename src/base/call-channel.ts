import { type BirpcReturn, createBirpc } from "birpc";
import { CodedError } from "./errors.ts";

export type Remote<Api extends object> = BirpcReturn<Api, object>;

export interface Channel<Api extends object> {
  remote: Remote<Api>;
  receive: (line: string) => Promise<void>;
}

/**
 * Typed calls in both directions over lines of JSON. Arguments cross as JSON, so an optional one goes in an object.
 * `notices` names the remote functions that get no answer.
 */
export function openChannel<Api extends object>(
  local: object,
  send: (line: string) => void,
  notices: (keyof Api)[] = [],
): Channel<Api> {
  let deliver: (line: string) => void | Promise<void>;
  const remote = createBirpc<Api, object>(local, {
    post: send,
    on: (listener) => (deliver = listener),
    serialize: ({ e: error, ...message }) =>
      JSON.stringify(
        error
          ? {
              ...message,
              e: {
                message: error.message,
                code: error.code,
                details: error instanceof CodedError ? error.details : undefined,
              },
            }
          : message,
      ),
    deserialize: (line) => {
      const { e: error, ...message } = JSON.parse(line);
      return error
        ? { ...message, e: new CodedError(error.code ?? "internal", error.message, { details: error.details }) }
        : message;
    },
    eventNames: notices,
    bind: "functions",
    timeout: -1,
  });
  return { remote, receive: async (line) => deliver(line) };
}
