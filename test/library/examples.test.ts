import { join } from 'node:path';
import { GetObjectCommand, S3Client } from '@aws-sdk/client-s3';
import { expect, test } from 'vitest';
import { s3Bucket } from '../support/s3.js';
import { tempDir } from '../support/temp.js';
import { describeTree, MIB, noise, treeOf } from '../support/trees.js';
import { runNode } from './node.js';

test("a direct read stream feeds the AWS SDK's uploader", async () => {
  const { endpoint, bucket, prefix, region, accessKeyId, secretAccessKey } = await s3Bucket();
  const data = noise(9 * MIB + 13);
  const path = join(await treeOf({ file: data }), 'file');

  await runNode(['examples/upload-file.js', path, bucket, `${prefix}/file`], { AWS_ENDPOINT_URL: endpoint });

  const s3 = new S3Client({ endpoint, region, credentials: { accessKeyId, secretAccessKey }, forcePathStyle: true });
  const { Body } = await s3.send(new GetObjectCommand({ Bucket: bucket, Key: `${prefix}/file` }));
  expect(data.equals(await Body.transformToByteArray())).toBe(true);
  s3.destroy();
});

test('a storage written from the public interface alone takes a backup and gives it back', async () => {
  const dir = await treeOf({ 'a/large': noise(MIB + 1), small: 'text' });
  const target = join(await tempDir(), 'restored');

  await runNode(['examples/custom-storage.js', dir, target]);

  expect(describeTree(target)).toEqual(describeTree(dir));
});
