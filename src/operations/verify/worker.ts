// A worker of `verify`: fetch, decompress and check, and note the damage instead of stopping at it.
import { FrameCodec } from '../../codec/frame-codec.js';
import { checkSpans, type SpanToCheck } from '../../repository/spans/span-checker.js';
import type { WorkerStorage } from '../../workers/storage-channel.js';
import { fetchingWorker, serveWorker } from '../../workers/worker.js';

export interface VerifyTask {
  readonly source: string;
  readonly spans: readonly SpanToCheck[];
}

serveWorker((_setup: null, context) => {
  const codec = new FrameCodec();
  return fetchingWorker(context, async ({ spans }: VerifyTask, fetcherOf) => {
    const fetcher = fetcherOf(context.storages[0] as WorkerStorage);
    const checked = await checkSpans(spans, fetcher, codec);
    for (const { bytes } of spans) context.advance(bytes);
    return checked;
  });
});
