import * as v from "valibot";
import { Failure } from "../api/errors.ts";
import { covers } from "../api/grammar.ts";
import { type Identity, OPERATOR_NAME } from "../api/identity.ts";
import { describe } from "../base/errors.ts";
import { readUserText } from "../base/files.ts";
import { shellLine } from "../base/text.ts";
import type { Profile } from "./profile.ts";

/** What an agent's creds file says about its holder, read from the subjects that it grants. */
export interface Creds {
  jwt: string;
  seed: string;
  actor: string;
  expiresAt?: number;
  lifecycleUid?: string;
  role?: string;
  allowSubscribe: string[];
  allowPublish: string[];
  mayDirectGet: boolean;
  /** Whether the broker would let its holder publish on a subject. */
  mayPublish: (subject: string) => boolean;
  /** They grant an inbox under a name from before lifecycle UIDs. */
  isOutdated: boolean;
}

const Grants = v.optional(v.object({ allow: v.optional(v.array(v.string()), []) }), {});
const Claims = v.object({
  sub: v.pipe(v.string(), v.regex(/^U[A-Z2-7]{55}$/, "it is not a user's")),
  exp: v.optional(v.number()),
  nats: v.object({ pub: Grants, sub: Grants }),
});

export function readCreds(path: string): Creds {
  try {
    return parseCreds(readUserText(path, 256 * 1024));
  } catch (cause) {
    throw new Failure(
      "bad_creds",
      `Cannot use the creds file ${path}: ${describe(cause)}. Mint a new one with cotal.`,
      { cause },
    );
  }
}

function parseCreds(text: string): Creds {
  const [jwt, payload] = /\beyJ[\w-]+\.([\w-]+)\.[\w-]+/.exec(text) ?? [];
  const [seed] = /\bSU[A-Z2-7]{56}\b/.exec(text) ?? [];
  if (!jwt || !payload || !seed) throw new Error("it does not hold a user JWT and its seed");
  const { sub, exp, nats } = v.parse(Claims, JSON.parse(Buffer.from(payload, "base64url").toString()));
  const captured = (subjects: string[], pattern: RegExp): string[] =>
    subjects.flatMap((subject) => pattern.exec(subject)?.[1] ?? []);
  const lifecycleUid = captured(nats.pub.allow, /\.dm_local-\w+-([a-z0-9]{26,32})$/)[0];
  return {
    jwt,
    seed,
    actor: sub,
    expiresAt: exp ? exp * 1000 : undefined,
    lifecycleUid,
    role: captured(nats.pub.allow, /\.MSG\.NEXT\.TASK_[^.]+\.svc_([\w-]+)$/)[0],
    allowSubscribe: captured(nats.sub.allow, /^cotal\.[^.]+\.chat\.\*\.\*\.(.+)$/),
    allowPublish: captured(nats.pub.allow, /^cotal\.[^.]+\.chat\.local\.\w+\.(.+)$/),
    mayDirectGet: nats.pub.allow.some((subject) => subject.startsWith("$JS.API.DIRECT.GET.KV_cotal_presence_")),
    mayPublish: (subject) => nats.pub.allow.length === 0 || covers(nats.pub.allow, subject),
    isOutdated: !lifecycleUid && nats.pub.allow.some((subject) => /\.DM_[^.]+\.dm_[\w-]+(?:\.|$)/.test(subject)),
  };
}

export function identityFromCreds(creds: Creds, given: Partial<Identity>): Identity {
  if (given.actor && given.actor !== creds.actor) {
    throw new Failure(
      "bad_creds",
      `COTAL_ID is ${given.actor}, but the creds are for ${creds.actor}. Unset it or use that agent's creds.`,
    );
  }
  if (creds.isOutdated) {
    throw new Failure(
      "bad_creds",
      "These creds come from a Cotal that is too old for cotal-pi. Upgrade Cotal, then mint them again. Their inbox has no lifecycle UID.",
    );
  }
  const lifecycleUid = given.lifecycleUid ?? creds.lifecycleUid;
  if (!lifecycleUid) {
    throw new Failure(
      "bad_creds",
      "These creds grant no inbox. Mint them with --provision, and set COTAL_LIFECYCLE_UID to the UID it prints.",
    );
  }
  return { owner: "local", actor: creds.actor, lifecycleUid };
}

/** Who is joining, with the rights that its creds would need. */
export type Applicant = Pick<Profile, "name"> & Partial<Pick<Profile, "role" | "allowSubscribe" | "allowPublish">>;

export const OPERATOR_RIGHTS: Applicant = { name: OPERATOR_NAME, allowSubscribe: [">"], allowPublish: [">"] };

export function mintAdvice({ name, role, allowSubscribe = [], allowPublish = [] }: Applicant): string {
  const rights = { role, "allow-subscribe": allowSubscribe.join(), "allow-publish": allowPublish.join() };
  const flags = Object.entries(rights).flatMap(([flag, value]) => (value ? [`--${flag}`, value] : []));
  return [
    `Mint creds for ${name}, then pass the file with --creds:`,
    `  ${shellLine(["cotal", "auth", "mint", name, "--provision", ...flags])}`,
    'In an older Cotal the command is "cotal mint".',
  ].join("\n");
}
