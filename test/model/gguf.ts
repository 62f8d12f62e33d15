// Converts a Llama-shaped model with a byte-level BPE tokenizer, as SmolLM2 is, from safetensors to GGUF.
// llama.cpp's own converter needs Python and PyTorch, which are many times the size of the model.
// Usage: node gguf.ts FOLDER OUTPUT
import { closeSync, openSync, readFileSync, readSync, writeFileSync } from "node:fs";
import { join } from "node:path";

interface Config {
  hidden_size: number;
  intermediate_size: number;
  max_position_embeddings: number;
  num_attention_heads: number;
  num_hidden_layers: number;
  num_key_value_heads: number;
  rms_norm_eps: number;
  rope_theta: number;
  bos_token_id: number;
  eos_token_id: number;
}

interface Tokenizer {
  added_tokens: { id: number }[];
  model: { vocab: Record<string, number>; merges: string[] };
}

interface Stored {
  dtype: string;
  shape: number[];
  data_offsets: [from: number, to: number];
}

const ALIGNMENT = 32;
const VALUE = { u32: 4, i32: 5, f32: 6, string: 8, array: 9 };
const TENSOR = { f32: 0, bf16: 30 };
const TOKEN = { normal: 1, control: 3 };
const NAMES: Record<string, string> = {
  embed_tokens: "token_embd",
  norm: "output_norm",
  input_layernorm: "attn_norm",
  post_attention_layernorm: "ffn_norm",
  q_proj: "attn_q",
  k_proj: "attn_k",
  v_proj: "attn_v",
  o_proj: "attn_output",
  gate_proj: "ffn_gate",
  up_proj: "ffn_up",
  down_proj: "ffn_down",
};

const u32 = (value: number): Buffer => Buffer.from(Uint32Array.of(value).buffer);
const u64 = (value: number): Buffer => Buffer.from(BigUint64Array.of(BigInt(value)).buffer);
const text = (value: string): Buffer => Buffer.concat([u64(Buffer.byteLength(value)), Buffer.from(value)]);
const padded = (bytes: Buffer): Buffer => Buffer.concat([bytes], Math.ceil(bytes.length / ALIGNMENT) * ALIGNMENT);

const whole = (value: number): Buffer => Buffer.concat([u32(VALUE.u32), u32(value)]);
const real = (value: number): Buffer => Buffer.concat([u32(VALUE.f32), Buffer.from(Float32Array.of(value).buffer)]);
const words = (value: string): Buffer => Buffer.concat([u32(VALUE.string), text(value)]);
const list = (type: number, items: Buffer[]): Buffer =>
  Buffer.concat([u32(VALUE.array), u32(type), u64(items.length), ...items]);

function metadata(config: Config, { model, added_tokens }: Tokenizer): Record<string, Buffer> {
  const tokens = Object.entries(model.vocab).toSorted(([, a], [, b]) => a - b);
  const controls = new Set(added_tokens.map(({ id }) => id));
  return {
    "general.architecture": words("llama"),
    "llama.block_count": whole(config.num_hidden_layers),
    "llama.context_length": whole(config.max_position_embeddings),
    "llama.embedding_length": whole(config.hidden_size),
    "llama.feed_forward_length": whole(config.intermediate_size),
    "llama.attention.head_count": whole(config.num_attention_heads),
    "llama.attention.head_count_kv": whole(config.num_key_value_heads),
    "llama.attention.layer_norm_rms_epsilon": real(config.rms_norm_eps),
    "llama.rope.freq_base": real(config.rope_theta),
    "tokenizer.ggml.model": words("gpt2"),
    "tokenizer.ggml.pre": words("smollm"),
    "tokenizer.ggml.tokens": list(
      VALUE.string,
      tokens.map(([token]) => text(token)),
    ),
    "tokenizer.ggml.token_type": list(
      VALUE.i32,
      tokens.map(([, id]) => u32(controls.has(id) ? TOKEN.control : TOKEN.normal)),
    ),
    "tokenizer.ggml.merges": list(VALUE.string, model.merges.map(text)),
    "tokenizer.ggml.bos_token_id": whole(config.bos_token_id),
    "tokenizer.ggml.eos_token_id": whole(config.eos_token_id),
  };
}

function ggufName(name: string): string {
  const [, layer, part = ""] = /^model\.(?:layers\.(\d+)\.)?(?:\w+\.)?(\w+)\.weight$/.exec(name) ?? [];
  if (!NAMES[part]) throw new Error(`${name} is no tensor of a Llama with tied embeddings.`);
  return `${layer ? `blk.${layer}.` : ""}${NAMES[part]}.weight`;
}

/** Transformers rotates the two halves of a head against each other, and llama.cpp rotates neighbouring rows. */
function interleaved(bytes: Buffer, rows: number, headRows: number): Buffer {
  const width = bytes.length / rows;
  return Buffer.concat(
    Array.from({ length: rows }, (_, row) => {
      const within = row % headRows;
      const from = row - within + (within % 2) * (headRows / 2) + Math.floor(within / 2);
      return bytes.subarray(from * width, (from + 1) * width);
    }),
  );
}

/** A bfloat16 is the upper half of a float32. */
function widened(bytes: Buffer): Buffer {
  return Buffer.from(
    Uint32Array.from({ length: bytes.length / 2 }, (_, at) => bytes.readUInt16LE(at * 2) << 16).buffer,
  );
}

function convert(folder: string, output: string): void {
  const json = (name: string) => JSON.parse(readFileSync(join(folder, name), "utf8"));
  const config: Config = json("config.json");
  const source = openSync(join(folder, "model.safetensors"), "r");
  const read = (from: number, length: number): Buffer => {
    const bytes = Buffer.alloc(length);
    if (readSync(source, bytes, 0, length, from) !== length) throw new Error("model.safetensors is cut short.");
    return bytes;
  };
  const indexLength = Number(read(0, 8).readBigUInt64LE());
  const { __metadata__: _, ...stored }: Record<string, Stored> = JSON.parse(read(8, indexLength).toString());

  const tensors = Object.entries(stored).map(
    ([
      name,
      {
        dtype,
        shape,
        data_offsets: [from, to],
      },
    ]) => {
      if (dtype !== "BF16") throw new Error(`${name} is ${dtype}, and only BF16 can be converted.`);
      const bytes = read(8 + indexLength + from, to - from);
      const head = { name: ggufName(name), shape };
      // llama.cpp takes the weights of a norm only as float32.
      if (shape.length === 1) return { ...head, type: TENSOR.f32, bytes: padded(widened(bytes)) };
      const headRows = config.hidden_size / config.num_attention_heads;
      const rows = /\.[qk]_proj\./.test(name) ? interleaved(bytes, shape[0]!, headRows) : bytes;
      return { ...head, type: TENSOR.bf16, bytes: padded(rows) };
    },
  );
  closeSync(source);

  const pairs = Object.entries(metadata(config, json("tokenizer.json")));
  const header = [Buffer.from("GGUF"), u32(3), u64(tensors.length), u64(pairs.length)];
  for (const [key, value] of pairs) header.push(text(key), value);
  let offset = 0;
  for (const { name, shape, type, bytes } of tensors) {
    header.push(text(name), u32(shape.length), ...shape.toReversed().map(u64), u32(type), u64(offset));
    offset += bytes.length;
  }
  writeFileSync(output, padded(Buffer.concat(header)));
  for (const { bytes } of tensors) writeFileSync(output, bytes, { flag: "a" });
}

const [folder, output] = process.argv.slice(2);
if (!folder || !output) throw new Error("Usage: node gguf.ts FOLDER OUTPUT");
convert(folder, output);
