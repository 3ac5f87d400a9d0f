import assert from 'node:assert/strict';
import { mkdirSync, readFileSync, writeFileSync } from 'node:fs';
import { buffer } from 'node:stream/consumers';
import { openDirect } from '../../dist/io/direct-file.js';
import { createDirectReadStream } from '../../dist/io/direct-read-stream.js';
import { planReads } from '../../dist/io/read-plan.js';
import { findCgroup } from '../../dist/linux/cgroups/cgroup.js';
import { usableMemoryBytes, usableVcpus } from '../../dist/linux/resources.js';
import { detectStripe } from '../../dist/linux/stripe.js';
import { timeReads } from '../../dist/operations/bench/run.js';
import { MIB, mounted, run, writeColdFile } from './guest.mjs';

export const deviceChecks = {
  async 'the stripe of a RAID0 is found unaided'() {
    assert.deepEqual(await detectStripe('/data'), { chunkSize: 524288, dataDrives: 4, device: 'md0', layout: 'raid0' });
  },

  async 'mirrors and parity do not count as data drives'() {
    run('modprobe', '-a', 'raid10', 'raid456');
    const spares = process.env.VM_SPARES.split(' ');
    for (const [layout, dataDrives] of Object.entries({ raid10: 2, raid5: 3 })) {
      const shape = [`--level=${layout}`, '--chunk=64', '--size=4M', `--raid-devices=${spares.length}`];
      run('mdadm', '--create', '/dev/md1', '--run', '--assume-clean', ...shape, ...spares);
      const stripe = await onExt4('/dev/md1', 'defaults', detectStripe).finally(() =>
        run('mdadm', '--stop', '/dev/md1'),
      );
      assert.deepEqual(stripe, { chunkSize: 65536, dataDrives, device: 'md1', layout });
    }
  },

  async 'planned reads are at least 3 times as fast as 128 KiB direct reads made one at a time'() {
    const extent = { path: '/data/throughput', position: 0, bytes: 96 * MIB };
    await writeColdFile(extent.path, extent.bytes);
    const stripe = await detectStripe(extent.path);
    const plan = planReads({ stripe, vcpus: usableVcpus(), memoryBytes: usableMemoryBytes() });
    const mibPerSecond = async (reads) => {
      const { mode, bytesRead, seconds } = await timeReads({ io: 'direct', ...reads }, [extent], { report() {} });
      assert.deepEqual({ mode, bytesRead }, { mode: 'direct', bytesRead: extent.bytes });
      return bytesRead / MIB / seconds;
    };
    const small = await mibPerSecond({ readSize: 128 * 1024, readers: 1, readsInFlight: 1 });
    const planned = await mibPerSecond(plan);
    const figures = `${planned.toFixed(1)} against ${small.toFixed(1)} MiB/s: ${(planned / small).toFixed(1)} times`;
    assert(planned >= 3 * small, figures);
    return figures;
  },

  async 'ext4 with data=journal, which accepts O_DIRECT and ignores it, is not called direct'() {
    await onExt4(firstSpare(), 'data=journal', async (dir) => {
      writeFileSync(`${dir}/file`, 'journalled');
      await assert.rejects(openDirect(`${dir}/file`, { io: 'direct' }), { code: 'DIRECT_IO_UNSUPPORTED' });
      const stream = createDirectReadStream(`${dir}/file`);
      assert.equal(String(await buffer(stream)), 'journalled');
      assert.notEqual(stream.mode, 'direct');
    });
  },

  async 'a file can be created on ramfs, which refuses O_DIRECT after making it'() {
    await mounted(['-t', 'ramfs', 'ramfs'], async (dir) => {
      const file = await openDirect(`${dir}/file`, { access: 'create' });
      await file.write(Buffer.from('in memory'), 0).finally(() => file.close());
      assert.deepEqual([file.mode, readFileSync(`${dir}/file`, 'utf8')], ['buffered', 'in memory']);
    });
  },

  async 'a direct write to a full disk fails with ENOSPC'() {
    await onExt4(firstSpare(), 'defaults', (dir) =>
      assert.rejects(writeColdFile(`${dir}/file`, 16 * MIB), { code: 'ENOSPC' }),
    );
  },

  async 'a real cgroup limits the usable memory'() {
    const { directory } = findCgroup();
    mkdirSync('/sys/fs/cgroup/limited');
    writeFileSync('/sys/fs/cgroup/limited/memory.max', String(300 * MIB));
    writeFileSync('/sys/fs/cgroup/limited/cgroup.procs', String(process.pid));
    const usableBytes = usableMemoryBytes();
    writeFileSync(`${directory}/cgroup.procs`, String(process.pid));
    assert.equal(usableBytes, 300 * MIB);
  },
};

function firstSpare() {
  return process.env.VM_SPARES.split(' ')[0];
}

function onExt4(device, options, use) {
  run('mkfs.ext4', '-q', '-F', '-E', 'nodiscard', device, '8M');
  return mounted(['-t', 'ext4', '-o', options, device], use);
}
