// Preloaded into the command, this ends a thread of one program just before it sends its nth message.
const { appendFileSync } = require('node:fs');
const { isMainThread, MessagePort, threadId } = require('node:worker_threads');

const { program, at, death, log } = JSON.parse(process.env.DYING_THREAD);
const DEATHS = {
  exit: () => process.exit(1),
  'quiet exit': () => process.exit(0),
  'uncaught error': () =>
    process.nextTick(() => {
      throw new Error('injected');
    }),
};

if (!isMainThread) {
  const { postMessage } = MessagePort.prototype;
  let sent = 0;
  MessagePort.prototype.postMessage = function (...message) {
    // A thread learns its program only after the preloads have run.
    if (!process.argv[1]?.endsWith(`/${program}.js`)) return postMessage.apply(this, message);
    appendFileSync(log, `${++sent === at ? 'FAILED ' : ''}message ${threadId}\n`);
    if (sent === at) DEATHS[death]();
    else if (sent < at) postMessage.apply(this, message);
  };
}
