import type * as Binding from 'zstd-napi/binding.js';
import { loadAddon } from '../common/addon.js';
import { usageError } from '../common/errors.js';

/** ZSTD_c_literalCompressionMode and ZSTD_ps_enable, which the binding passes on but has no names for. */
const LITERAL_COMPRESSION = { parameter: 1002 as Binding.CParameter, enable: 1 };
/** The fast strategy steps this far between looks for a match: a whole block. */
const STEP_BYTES_MAX = 128 * 1024;
const HASH_LOG_MIN = 6;
/** The default is level 1 with half of its match table, which then stays in the CPU's first cache. */
const DEFAULT_HASH_LOG = 13;

let loaded: typeof Binding | undefined;
/** One for the thread. V8 does not see a context's memory, so one for each small object would pile up unnoticed. */
let decompressor: Binding.DCtx | undefined;

// The low-level binding works in the caller's buffers, and so copies nothing.
function binding(): typeof Binding {
  loaded ??= loadAddon('zstd') as typeof Binding;
  return loaded;
}

/** zstd between buffers that the caller owns, with contexts that are made once. Each call returns a length. */
export class Zstd {
  #compressor: Binding.CCtx | undefined;
  #entropyCoder: Binding.CCtx | undefined;
  readonly #level: number | undefined;

  constructor(level: number | undefined) {
    // Now, because a failure while decoding is taken for damage to the backup.
    binding();
    this.#level = level;
  }

  /** At least ZSTD_compressBound. */
  static maxEncodedBytes(plainBytes: number): number {
    return plainBytes + (plainBytes >>> 8) + 64;
  }

  compress(plain: Uint8Array, target: Uint8Array): number {
    const { compressionLevel, hashLog } = binding().CParameter;
    this.#compressor ??= compressorWith([
      [compressionLevel, this.#level ?? 1],
      [hashLog, this.#level === undefined ? DEFAULT_HASH_LOG : 0],
    ]);
    return this.#compressor.compress2(target, plain);
  }

  /** For bytes with few repeats. Up to level 1 no time goes into looking for any: it is Huffman coding alone. */
  entropyCode(plain: Uint8Array, target: Uint8Array): number {
    if ((this.#level ?? 1) > 1) return this.compress(plain, target);
    if (!this.#entropyCoder) {
      const { compressionLevel, targetLength, hashLog } = binding().CParameter;
      this.#entropyCoder = compressorWith([
        [compressionLevel, 1],
        [targetLength, STEP_BYTES_MAX],
        [hashLog, HASH_LOG_MIN],
        [LITERAL_COMPRESSION.parameter, LITERAL_COMPRESSION.enable],
      ]);
    }
    return this.#entropyCoder.compress2(target, plain);
  }

  /** Throws if the result would not fit `target`. */
  decompress(compressed: Uint8Array, target: Uint8Array): number {
    decompressor ??= new (binding().DCtx)();
    return decompressor.decompress(target, compressed);
  }
}

function compressorWith(parameters: readonly [Binding.CParameter, number][]): Binding.CCtx {
  const compressor = new (binding().CCtx)();
  for (const [parameter, value] of parameters) compressor.setParameter(parameter, value);
  return compressor;
}

/** Above this, zstd's working memory would not fit a worker's budget. */
const LEVEL_MAX = 19;
const LEVEL_MIN = -50;

export function checkCompressLevel(level = 1): void {
  if (Number.isInteger(level) && level >= LEVEL_MIN && level <= LEVEL_MAX) return;
  throw usageError(
    `the compression level cannot be ${level}`,
    `choose a whole number from ${LEVEL_MIN} (fastest) to ${LEVEL_MAX} (smallest)`,
  );
}
