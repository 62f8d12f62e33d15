import { Failure } from "../api/errors.ts";

// Shorter input is simply read, and the send itself refuses what the broker would.
const ASK_ABOVE_BYTES = 256 * 1024;

/** Reads a message from a stream, and gives up as soon as it is longer than the broker takes. */
export async function readMessage(
  stream: AsyncIterable<Uint8Array | string>,
  maxPayload: () => Promise<number>,
): Promise<string> {
  const chunks: Buffer[] = [];
  let size = 0;
  let limit: number | undefined;
  for await (const chunk of stream) {
    size += Buffer.byteLength(chunk);
    if (size > ASK_ABOVE_BYTES && size > (limit ??= await maxPayload()))
      throw new Failure(
        "message_too_large",
        `The message is longer than the ${limit} bytes that the broker's max_payload allows. Shorten it, or send a file's path.`,
      );
    chunks.push(Buffer.from(chunk));
  }
  return new TextDecoder().decode(Buffer.concat(chunks));
}
