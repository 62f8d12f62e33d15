import { type ErrorCode, problemOf } from "../api/errors.ts";

const KEYS_BY_CODE: Partial<Record<ErrorCode, string[]>> = {
  folder_missing: ["cwd"],
  bad_persona: ["persona"],
  bad_creds: ["creds"],
  bad_file: ["persona", "creds", "tls-ca", "tls-cert", "tls-key"],
  bad_mesh: ["link", "server", "space"],
};

/**
 * Words an error about a seat's options for someone who wrote them as keys and not as flags. Gives the keys that it may
 * be about, the likeliest first.
 */
export function inWordsOfFile(error: unknown, known: readonly string[]): { keys: string[]; message: string } {
  const { code, message } = problemOf(error);
  const [, label = "", rest = ""] = /^(?:--)?([a-z-]+): (.*)$/s.exec(message) ?? [];
  const isLabelled = known.includes(label);
  // A command that the message ends with keeps its flags.
  const [prose = "", ...command] = (isLabelled ? rest : message).split(/(?=: cotal(?:-pi)? )/);
  const named: string[] = [];
  const reworded = prose.replace(/(?<=^|\s)--([a-z-]+)/g, (flag, key: string) =>
    known.includes(key) && named.push(key) ? `\`${key}\`` : flag,
  );
  const opening = known.filter((key) => prose.toLowerCase().startsWith(`${key} `));
  const mentioned = prose.split(/[\s.,]+/).filter((word) => known.includes(word));
  // Only Pi can tell that a model is unknown, and its error says which of the two it means.
  const byCode =
    code === "model_unavailable" ? [prose.includes("fallback model") ? "fallback-model" : "model"] : KEYS_BY_CODE[code];
  return {
    keys: isLabelled ? [label] : [...opening, ...(byCode ?? []), ...named, ...mentioned],
    message: reworded + command.join(""),
  };
}
