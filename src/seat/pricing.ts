// What a seat's models cost, and whether a cap in dollars can count them.
import { readFileSync } from "node:fs";
import { hostname } from "node:os";
import { join } from "node:path";
import { parse } from "jsonc-parser";
import * as v from "valibot";
import type { Problem } from "../api/errors.ts";
import type { Pricing } from "../api/seat-record.ts";
import type { SeatEnv, SeatSpec } from "../api/seat-spec.ts";
import { CAP_NAMES } from "../api/spent.ts";
import type { TeamLimits } from "../api/team-limits.ts";
import { ifPresent } from "../base/files.ts";
import { piAgentFolder } from "../config/pi-project.ts";
import { type Model, modelName } from "../pi/model-check.ts";

const SUGGESTED = { "token-budget": "20M", "max-tokens": "20M", "max-task-tokens": "3M" };
const Priced = v.object({ cost: v.object({}) });
const Providers = v.object({
  providers: v.record(
    v.string(),
    v.object({
      models: v.optional(v.array(v.looseObject({ id: v.string() }))),
      modelOverrides: v.optional(v.record(v.string(), v.unknown())),
    }),
  ),
});

/** `others` are the models that the seat may move to. */
export function pricingOf(running: Model, others: readonly Model[], env: SeatEnv): Pricing {
  const read = (name: string): unknown =>
    parse(ifPresent(() => readFileSync(join(piAgentFolder(env), name), "utf8")) ?? "");
  const isUnpriced = (model: Model): boolean =>
    !hasPrice(model) && !runsHere(model) && !statesPrice(read("models.json"), model);
  const Login = v.object({ [running.provider]: v.object({ type: v.literal("oauth") }) });
  const hasLoginToken = running.provider === "anthropic" && Boolean(env.ANTHROPIC_OAUTH_TOKEN);
  return {
    input: running.cost?.input ?? 0,
    output: running.cost?.output ?? 0,
    isListPrice: hasPrice(running) && (hasLoginToken || v.is(Login, read("auth.json"))),
    unpriced: [...new Set([running, ...others].filter(isUnpriced).map(modelName))],
  };
}

function hasPrice({ cost }: Model): boolean {
  return Boolean(cost?.input || cost?.output);
}

function runsHere({ baseUrl = "" }: Model): boolean {
  const host = URL.parse(baseUrl)?.hostname ?? "";
  return /^(?:127(?:\.\d+){3}|0\.0\.0\.0|\[::1?\]|(?:.+\.)?localhost)$/.test(host) || host === hostname().toLowerCase();
}

/** Pi gives a price of zero to a model that has none, so only its file tells the two apart. */
function statesPrice(file: unknown, { provider, id }: Model): boolean {
  const entry = v.is(Providers, file) ? file.providers[provider] : undefined;
  return [entry?.models?.find((model) => model.id === id), entry?.modelOverrides?.[id]].some((model) =>
    v.is(Priced, model),
  );
}

export function hasTokenCap({ limits }: SeatSpec, ofTeam: TeamLimits): boolean {
  return Object.values(CAP_NAMES).some(({ tokens }) => ({ ...limits, ...ofTeam })[tokens]);
}

/** Why nothing would stop a seat that has caps, with what to write so that something does. */
export function findCapProblem(pricing: Pricing | undefined, spec: SeatSpec, ofTeam: TeamLimits): Problem | undefined {
  if (!pricing?.unpriced.length || hasTokenCap(spec, ofTeam)) return undefined;
  const limits = { ...spec.limits, ...ofTeam };
  const caps = [CAP_NAMES.team, CAP_NAMES.seat, CAP_NAMES.task].filter(({ usd }) => limits[usd]);
  if (caps.length === 0) return undefined;
  const names = caps.map(({ usd }) => (spec.team ? `\`${usd}\`` : `--${usd}`));
  const twins = caps.map(({ usd, tokens }) =>
    spec.team ? `\`${tokens}: ${SUGGESTED[tokens]}\` beside \`${usd}\`` : `--${tokens} ${SUGGESTED[tokens]}`,
  );
  const message = [
    `Pi has no price for ${pricing.unpriced.join(" or ")}, so ${names.join(" and ")} would never stop this seat.`,
    `On a subscription, count tokens: ${spec.team ? "in the team file, write" : "add"} ${twins.join(", and ")}.`,
    "Otherwise give the model a cost in Pi's models.json, which may be zero.",
  ].join(" ");
  return { code: "no_price", message, option: caps.at(-1)?.usd };
}

/** For a model that may well be free, such as one on this machine. */
export function priceWarning(spec: SeatSpec, ofTeam: TeamLimits, model: Model | undefined): string | undefined {
  if (!model || hasPrice(model) || spec.limits["max-cost"] === 0 || hasTokenCap(spec, ofTeam)) return undefined;
  return `Pi has no price for ${modelName(model)}, so --max-cost will never stop this seat. --max-tokens would.`;
}
