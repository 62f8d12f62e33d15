export interface ChatMessage {
  /** `system`, `user`, `assistant` or `tool`, whatever the API calls them. */
  role: string;
  text: string;
}

export interface ToolDeclaration {
  name: string;
  parameters: unknown;
}

export interface Answer {
  say: string;
  calls: { id: string; name: string; args: object }[];
  /** In the words of Chat Completions: `stop`, `tool_calls`, `length` or `content_filter`. Any other is passed on. */
  finish: string;
  usage: { input: number; output: number };
}

export interface StreamEvent {
  type?: string;
  [field: string]: unknown;
}

/** One provider's API, as far as Pi uses it. */
export interface Dialect<Body> {
  /** Its name in Pi's `models.json`. */
  api: string;
  read: (body: Body) => { messages: ChatMessage[]; tools: ToolDeclaration[] };
  /** Why the real service would answer this history with a 400. */
  findFault?: (body: Body) => string | undefined;
  /** The events up to the last of the content, and those that close the answer. */
  stream: (answer: Answer) => [content: StreamEvent[], end: (StreamEvent | string)[]];
  errorBody: (status: number, message: string) => StreamEvent;
}

export type Content = string | { text?: string }[] | null | undefined;

export function textOf(content: Content): string {
  return typeof content === "string" ? content : (content ?? []).flatMap((part) => part.text ?? []).join("\n");
}
