import type { ProviderErrorClass } from "../../src/api/pi-link.ts";

/**
 * Error answers as their reporters published them, cut down to the part that matters and without account ids. The
 * expected classes are model-labelled. A status is the one that the report gives, or that its error type implies.
 */
export type RealError = [
  source: string,
  status: number | undefined,
  text: string,
  expected: ProviderErrorClass,
  more?: { headers?: Record<string, string>; waitSeconds?: number },
];

export const NOW = Date.parse("2026-03-24T00:00:00Z");
const gh = (path: string) => `https://github.com/${path}`;
const anthropic = (type: string, message: string) => JSON.stringify({ type: "error", error: { type, message } });
const openAi = (message: string, type: string, code: string | null) =>
  JSON.stringify({ error: { message, type, param: null, code } });
const google = (code: number, message: string, status: string, details?: object[]) =>
  JSON.stringify({ error: { message: JSON.stringify({ error: { code, message, status, details } }, null, 2), code } });
const INVALID = "invalid_request_error";
const GEMINI_QUOTA =
  "You exceeded your current quota, please check your plan and billing details. For more information on this error, head to: https://ai.google.dev/gemini-api/docs/rate-limits.";

// prettier-ignore
export const REAL_ERRORS: Record<string, RealError[]> = {
  Anthropic: [
    [gh("OpenHands/OpenHands/issues/9259"), 429, anthropic("rate_limit_error", "This request would exceed the rate limit for your organization of 20,000 input tokens per minute. For details, refer to: https://docs.anthropic.com/en/api/rate-limits. You can see the response headers for current usage. Please reduce the prompt length or the maximum tokens requested, or try again later."), "passing"],
    [gh("anthropics/claude-code/issues/71634"), 429, anthropic("rate_limit_error", "This request would exceed your account's rate limit. Please try again later."), "passing"],
    [gh("anthropics/anthropic-sdk-typescript/issues/616"), 529, anthropic("overloaded_error", "Overloaded"), "passing", { headers: { "x-should-retry": "true" } }],
    [gh("anthropics/claude-code/issues/69982"), undefined, anthropic("overloaded_error", "Overloaded"), "passing"],
    [gh("anthropics/claude-code/issues/61387"), 500, "Internal server error", "passing"],
    [gh("anthropics/claude-code/issues/64667"), 401, anthropic("authentication_error", "Invalid authentication credentials"), "login"],
    [gh("anthropics/claude-code/issues/66314"), 400, anthropic(INVALID, "Your credit balance is too low to access the Anthropic API. Please go to Plans & Billing to upgrade or purchase credits."), "credit"],
    [gh("anthropics/claude-code/issues/38035"), 400, anthropic(INVALID, "You have reached your specified API usage limits. You will regain access on 2026-04-01 at 00:00 UTC."), "quota", { waitSeconds: 8 * 86_400 }],
    [gh("anthropics/claude-code/issues/228"), 400, anthropic(INVALID, "input length and `max_tokens` exceed context limit: 184915 + 20000 > 204648, decrease input length or `max_tokens` and try again"), "overflow"],
    [gh("anthropics/claude-code/issues/6195"), 400, anthropic(INVALID, "Output blocked by content filtering policy"), "refused"],
    [gh("anthropics/claude-code/issues/51226"), undefined, anthropic(INVALID, "Output blocked by content filtering policy"), "refused"],
    [gh("anthropics/claude-code/issues/61387"), 400, "Could not process image", "refused"],
    [gh("earendil-works/pi/issues/2943"), 400, anthropic(INVALID, "You're out of extra usage. Add more at claude.ai/settings/usage and keep going."), "credit"],
    [gh("NousResearch/hermes-agent/issues/31668"), 400, anthropic(INVALID, "Third-party apps now draw from your extra usage, not your plan limits. Add more at claude.ai/settings/usage and keep going."), "credit"],
  ],
  OpenAI: [
    [gh("semanser/codel/issues/72"), 429, "Rate limit reached for gpt-4o in organization XXXXXXXXX on tokens per min (TPM): Limit 30000, Used 14567, Requested 24754. Please try again in 18.642s. Visit https://platform.openai.com/account/rate-limits to learn more.", "passing", { waitSeconds: 18.642 }],
    [gh("continuedev/continue/issues/11472"), 429, "Rate limit reached for gpt-4.1 on tokens per min (TPM): Limit 30000, Used 18928, Requested 11159. Please try again in 174ms.", "passing", { waitSeconds: 0.174 }],
    [gh("Aider-AI/aider/issues/1880"), 429, openAi("Request too large for gpt-4o on tokens per min (TPM): Limit 30000, Requested 36278. The input or output tokens must be reduced in order to run successfully.", "tokens", "rate_limit_exceeded"), "overflow"],
    [gh("cursor/cursor/issues/1293"), 429, openAi("You exceeded your current quota, please check your plan and billing details. For more information on this error, read the docs: https://platform.openai.com/docs/guides/error-codes/api-errors.", "insufficient_quota", "insufficient_quota"), "credit"],
    [gh("sozercan/kubectl-ai/issues/58"), 429, "You exceeded your current quota, please check your plan and billing details.", "credit"],
    [gh("mxdkl/pls/pull/4"), undefined, openAi("Incorrect API key provided: sk-xxxxx***xxxx. You can find your API key at https://platform.openai.com/account/api-keys.", INVALID, "invalid_api_key"), "login"],
    [gh("crewAIInc/crewAI-examples/issues/121"), 400, openAi("This model's maximum context length is 8192 tokens. However, your messages resulted in 8227 tokens. Please reduce the length of the messages.", INVALID, "context_length_exceeded"), "overflow"],
    [gh("BeehiveInnovations/pal-mcp-server/issues/178"), 400, openAi("Invalid prompt: your prompt was flagged as potentially violating our usage policy. Please try again with a different prompt: https://platform.openai.com/docs/guides/reasoning#advice-on-prompting", INVALID, "invalid_prompt"), "refused", { headers: { "x-ratelimit-remaining-requests": "9999", "x-ratelimit-reset-requests": "6ms" } }],
  ],
  Codex: [
    [gh("james-6-23/codex2api/issues/9"), 429, '{"error":{"type":"usage_limit_reached","message":"The usage limit has been reached","plan_type":"free","resets_at":1775317531,"resets_in_seconds":602705}}', "quota", { waitSeconds: 602_705 }],
    [gh("earendil-works/pi/issues/4172"), undefined, 'Codex error: {"type":"error","error":{"type":"usage_limit_reached","message":"The usage limit has been reached","plan_type":"plus","resets_at":1777936568,"eligible_promo":null,"resets_in_seconds":13872},"status_code":429,"headers":{"X-Codex-Credits-Has-Credits":"False","X-Codex-Credits-Balance":"0"}}', "quota", { waitSeconds: 13_872 }],
    [gh("icebear0828/codex-proxy/issues/65"), 429, "", "quota", { waitSeconds: 471_285, headers: { "x-codex-primary-used-percent": "100", "x-codex-secondary-used-percent": "0", "x-codex-primary-reset-after-seconds": "471285", "x-codex-secondary-reset-after-seconds": "0" } }],
    [gh("openai/codex/issues/3257"), undefined, "You've hit your usage limit. Try again in 4 days 20 hours 9 minutes.", "quota", { waitSeconds: 4 * 86_400 + 20 * 3600 + 9 * 60 }],
    [gh("decolua/9router/pull/1821"), 401, openAi("Could not validate your token. Please try signing in again.", INVALID, "token_expired"), "login"],
    [gh("openai/codex/issues/6498"), undefined, "Your access token could not be refreshed because your refresh token was already used. Please log out and sign in again.", "login"],
    [gh("openai/codex/issues/38849"), undefined, "Invalid prompt: your prompt was flagged as potentially violating our usage policy. Please try again with a different prompt", "refused"],
    [gh("openai/codex/issues/25838"), 400, anthropic(INVALID, "The 'gpt-5.3-codex' model is not supported when using Codex with a ChatGPT account."), "model"],
  ],
  Gemini: [
    [gh("RooCodeInc/Roo-Code/issues/3883"), 429, google(429, GEMINI_QUOTA, "RESOURCE_EXHAUSTED", [{ violations: [{ quotaId: "GenerateContentInputTokensPerModelPerMinute-FreeTier" }] }, { "@type": "type.googleapis.com/google.rpc.RetryInfo", retryDelay: "26s" }]), "passing", { waitSeconds: 26 }],
    [gh("google-gemini/gemini-cli/issues/1906"), 429, google(429, "Resource has been exhausted (e.g. check quota).", "RESOURCE_EXHAUSTED"), "passing"],
    [gh("google-gemini/gemini-cli/issues/19976"), undefined, "Resource has been exhausted (e.g. check quota).", "passing"],
    [gh("google-gemini/gemini-cli/issues/10925"), 429, google(429, "Quota exceeded for quota metric 'Gemini 2.5 Pro Requests' and limit 'Gemini 2.5 Pro Requests per day per user per tier' of service 'cloudcode-pa.googleapis.com'", "RESOURCE_EXHAUSTED"), "quota"],
    [gh("google-gemini/gemini-cli/issues/4231"), 400, google(400, "The input token count (3475108) exceeds the maximum number of tokens allowed (1048576).", "INVALID_ARGUMENT"), "overflow"],
    [gh("RooCodeInc/Roo-Code/issues/9413"), 400, "INVALID_ARGUMENT", "refused"],
    [gh("dyad-sh/dyad/issues/3626"), undefined, "Your prepayment credits are depleted. Please go to AI Studio at https://ai.studio/projects to manage your project and billing.", "credit"],
  ],
  Bedrock: [
    [gh("anthropics/claude-code/issues/236"), 429, "Too many tokens, please wait before trying again.", "passing"],
    [gh("aws-samples/well-architected-iac-analyzer/issues/25"), undefined, "ThrottlingException: Too many tokens, please wait before trying again.", "passing"],
    [gh("minorun365/agent-book/issues/29"), undefined, "ThrottlingException: Too many tokens per day, please wait before trying again.", "quota"],
    [gh("anthropics/claude-code/issues/1466"), undefined, "ValidationException: Invocation of model ID anthropic.claude-sonnet-4-20250514-v1:0 with on-demand throughput isn’t supported. Retry your request with the ID or ARN of an inference profile that contains this model.", "model"],
    [gh("charmbracelet/crush/issues/946"), 400, '{"message":"The maximum tokens you requested exceeds the model limit of 32768"}', "refused"],
  ],
  OpenRouter: [
    [gh("continuedev/continue/issues/10298"), 402, "This request requires more credits, or fewer max_tokens. You requested up to 4096 tokens, but can only afford 4000. To increase, visit https://openrouter.ai/settings/credits and upgrade to a paid account", "credit"],
    [gh("open-assistant-org/open-assistant/issues/80"), 402, "Insufficient credits. Add more using https://openrouter.ai/settings/credits", "credit"],
    [gh("tailcallhq/forgecode/issues/571"), undefined, '{"error":{"error":{"message":"More credits are required to run this request. 128000 token capacity required, 19484 available.","code":402},"code":402}}', "credit"],
    [gh("cline/cline/issues/5301"), 429, "Rate limit exceeded: free-models-per-day. Add 10 credits to unlock 1000 free model requests per day", "quota"],
    [gh("lobehub/lobehub/issues/5994"), undefined, "Provider returned error", "passing"],
  ],
  "llama.cpp": [
    [gh("ggml-org/llama.cpp/pull/15780"), 500, '{"error":{"code":500,"message":"the request exceeds the available context size. try increasing the context size or enable context shift","type":"exceed_context_size_error","n_prompt_tokens":1407,"n_ctx":256}}', "overflow"],
    [gh("ggml-org/llama.cpp/issues/19774"), 500, '{"error":{"code":500,"message":"Context size has been exceeded.","type":"server_error"}}', "overflow"],
    [gh("ggml-org/llama.cpp/issues/19774"), 400, "request (4390 tokens) exceeds the available context size (4096 tokens), try increasing it", "overflow"],
    [gh("fedora-copr/logdetective-website/pull/193"), undefined, "Requested tokens (2285) exceed context window of 2048", "overflow"],
  ],
  Ollama: [
    [gh("continuedev/continue/issues/11715"), 500, "model requires more system memory (5.0 GiB) than is available (3.9 GiB)", "passing"],
    [gh("ollama/ollama/issues/14795"), 400, '{"error":"registry.ollama.ai/library/Qwen3.5:0.8b does not support tools"}', "refused"],
    [gh("pydantic/pydantic-ai/issues/703"), 400, openAi("registry.ollama.ai/library/llama3:8b does not support tools", "api_error", null), "refused"],
  ],
  Others: [
    [gh("sgl-project/sglang/issues/4048"), undefined, "Input length (160062 tokens) exceeds the maximum allowed length (59862 tokens).", "overflow"],
    [gh("leookun/cursor-byok/issues/129"), 400, '{"code":20015,"message":"number of input tokens (204703) has exceeded max_prompt_tokens (202752) limit.","data":null}', "overflow"],
  ],
  vLLM: [
    [gh("vllm-project/vllm/issues/4667"), 400, '{"object":"error","message":"max_tokens must be at least 1, got -186.","type":"BadRequestError","param":null,"code":400}', "overflow"],
    [gh("vllm-project/vllm/issues/12165"), undefined, "The prompt (total length 25938) is too long to fit into the model (context length 4096). Make sure that `max_model_len` is no smaller than the number of text tokens plus multimodal tokens.", "overflow"],
    [gh("vllm-project/vllm/pull/33425"), 400, `{"error":{"message":"This model's maximum context length is 2048 tokens. However, your request has 8 input tokens plus 2045 'max_tokens'. Please reduce one or the other.","type":"BadRequestError","code":400}}`, "overflow"],
  ],
};
