// Direct reads as programs call them.
import * as files from '../io/direct-file.js';
import * as streams from '../io/direct-read-stream.js';
import * as plans from '../io/read-plan.js';
import { refuseUnknown } from './checked-options.js';
import { OPTION_NAMES } from './option-names.js';

/** Opens a file for I/O that bypasses the page cache. System calls fail as they do in `fs`. */
export const openDirect: typeof files.openDirect = async (path, options = {}) => {
  refuseUnknown('openDirect', options, OPTION_NAMES.openDirect);
  return files.openDirect(path, options);
};

/**
 * Reads a regular file as `fs.createReadStream` does, but past the page cache and with reads in flight ahead of the
 * consumer. Every chunk is the consumer's to keep.
 */
export const createDirectReadStream: typeof streams.createDirectReadStream = (path, options = {}) => {
  if (typeof options !== 'string')
    refuseUnknown('createDirectReadStream', options, OPTION_NAMES.createDirectReadStream);
  return streams.createDirectReadStream(path, options);
};

/** Chooses how much to read at a time and with how many readers. Pure. */
export const planReads: typeof plans.planReads = (input) => {
  refuseUnknown('planReads', input, OPTION_NAMES.planReads);
  return plans.planReads(input);
};
