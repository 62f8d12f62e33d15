export interface Model {
  provider: string;
  id: string;
  cost?: { input?: number; output?: number };
}

const THINKING_SUFFIX = /:(?:off|minimal|low|medium|high|xhigh|max)$/;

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
  const name = modelName(running);
  const siblings = usable.filter(({ provider }) => provider === running.provider).map(modelName);
  if (siblings.length === 0) return `Pi has no key for the provider "${running.provider}" of ${name}. ${keyAdvice}`;
  const choices = `Give --model one of: ${siblings.slice(0, 8).join(", ")}${siblings.length > 8 ? " (more: pi --list-models)" : ""}.`;
  if (!siblings.includes(name)) return `Pi does not know the model "${requested ?? name}". ${choices}`;
  if (requested === undefined) return undefined;
  const spellings = [requested, requested.replace(THINKING_SUFFIX, "")].map((text) => text.toLowerCase());
  const isExact = [name, running.id].some((text) => spellings.includes(text.toLowerCase()));
  return isExact ? undefined : `"${requested}" is not an exact model id: Pi would use ${name}. ${choices}`;
}
