export interface Model {
  provider: string;
  id: string;
  baseUrl?: string;
  cost?: { input?: number; output?: number };
}

export const THINKING_SUFFIX = /:(?:off|minimal|low|medium|high|xhigh|max)$/;

export function modelName({ provider, id }: Model): string {
  return `${provider}/${id}`;
}

/** Pi starts happily with a typo, with no key and with a loose match. `usable` lists the models that have a key. */
export function findModelProblem(
  requested: string | undefined,
  running: Model | undefined,
  usable: Model[],
): string | undefined {
  const keyAdvice = "Export its API key (pass an unusual variable with --env), or run pi and /login.";
  if (!running || running.provider === "unknown") return `Pi has no model with a key. Pick a provider. ${keyAdvice}`;
  const matching = requested === undefined ? [] : matchesOfAlias(requested, usable);
  if (matching.length > 0) return `"${requested}" is not an exact model id. ${choicesAmong(matching)}`;
  const name = modelName(running);
  const siblings = usable.filter(({ provider }) => provider === running.provider).map(modelName);
  if (siblings.length === 0) return `Pi has no key for the provider "${running.provider}" of ${name}. ${keyAdvice}`;
  const choices = choicesAmong(siblings);
  if (!siblings.includes(name)) return `Pi does not know the model "${requested ?? name}". ${choices}`;
  if (requested === undefined || isNamedBy(requested, running)) return undefined;
  return `"${requested}" is not an exact model id: Pi would use ${name}. ${choices}`;
}

/** Found out now, and not in the outage that it is meant for. */
export function findFallbackProblem(requested: string, usable: Model[]): string | undefined {
  if (usable.some((model) => isNamedBy(requested, model))) return undefined;
  const siblings = usable.filter(({ provider }) => requested.startsWith(`${provider}/`));
  const names = (siblings.length > 0 ? siblings : usable).map(modelName);
  return `Pi does not know the fallback model "${requested}", or has no key for it. ${choicesAmong(names)}`;
}

export function isNamedBy(requested: string, model: Model): boolean {
  const spellings = [requested, requested.replace(THINKING_SUFFIX, "")].map((text) => text.toLowerCase());
  return [modelName(model), model.id].some((text) => spellings.includes(text.toLowerCase()));
}

/** Pi would pick one model for a word like `sonnet`, perhaps of a provider that has no key. */
function matchesOfAlias(requested: string, usable: Model[]): string[] {
  if (usable.some((model) => isNamedBy(requested, model))) return [];
  const alias = requested.replace(THINKING_SUFFIX, "").toLowerCase();
  return usable.filter(({ id }) => id.toLowerCase().includes(alias)).map(modelName);
}

function choicesAmong(names: string[]): string {
  return `Choose one of: ${names.slice(0, 8).join(", ")}${names.length > 8 ? " (more: pi --list-models)" : ""}.`;
}
