import fc from 'fast-check';
import { expect, test } from 'vitest';
import { TaskQueue } from '../../src/workers/task-queue.js';

const SEEDED = { seed: 10, numRuns: 300 };

function queueOf(densities) {
  const queue = new TaskQueue<number>();
  for (const [task, density] of densities.entries()) queue.add(task, density);
  return queue;
}

function drain(queue) {
  const order = [];
  for (let task = queue.take(); task !== undefined; task = queue.take()) order.push(task);
  return order;
}

test('tasks that keep the disk busy take turns with those that keep a CPU busy', () => {
  expect(drain(queueOf([0.01, 0.01, 0.01, 0.01, 0.4, 0.4]))).toEqual([0, 4, 1, 5, 2, 3]);
});

test.each([
  ['no density', [undefined, undefined, undefined, undefined]],
  ['nearly the same density', [0.3, 0.3, 0.31, 0.29]],
])('tasks of %s keep their order', (_, densities) => {
  expect(drain(queueOf(densities))).toEqual([0, 1, 2, 3]);
});

test('every task is given out once, and the oldest is never passed over twice in a row', () => {
  const steps = fc.array(fc.option(fc.double({ min: 0, max: 2, noNaN: true }), { freq: 2 }), { size: 'medium' });
  fc.assert(
    fc.property(steps, (densities) => {
      const queue = new TaskQueue<number>();
      const waiting = [];
      let wasPassedOver = false;
      const take = () => {
        const task = queue.take();
        if (waiting.length === 0) return expect(task).toBeUndefined();
        const place = waiting.indexOf(task);
        expect(place).toBeGreaterThanOrEqual(0);
        expect(wasPassedOver && place > 0).toBe(false);
        wasPassedOver = place > 0;
        waiting.splice(place, 1);
      };
      for (const [task, density] of densities.entries()) {
        if (density === null) take();
        else {
          queue.add(task, density);
          waiting.push(task);
        }
      }
      while (waiting.length > 0) take();
      expect(queue.take()).toBeUndefined();
    }),
    SEEDED,
  );
});
